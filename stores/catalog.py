"""The catalog's database and its transactions."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeAlias

from sqlalchemy import URL, Connection, create_engine, event, insert, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from stores import tables
from stores.errors import Error, StorageError
from stores.owners import Owner

Transaction: TypeAlias = Connection

FILE_NAME = "catalog.db"
LOCK_WAIT_SECONDS = 120


class Catalog:
    def __init__(self, home: Path) -> None:
        self.path = home / FILE_NAME
        self.owner = Owner(home / "processes")
        self._engine = create_engine(
            URL.create("sqlite", database=str(self.path)),
            connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        if not self.path.exists():
            self._create()
        with self.read() as txn:
            found = txn.execute(select(tables.workspace)).one()
        if found.format_version > tables.FORMAT_VERSION:
            raise Error(f"{home} was written by a newer sqlsched; upgrade to open it")
        self.tag: str = found.tag

    def read(self) -> AbstractContextManager[Transaction]:
        """A snapshot, which waits for no writer."""
        return self._transaction("BEGIN")

    def write(self) -> AbstractContextManager[Transaction]:
        """A transaction that excludes every other writer, and is durable once the block ends."""
        return self._transaction("BEGIN IMMEDIATE")

    def copy_to(self, path: Path) -> None:
        with self._transaction("SELECT 1") as connection:  # VACUUM refuses to follow a BEGIN
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
        _use_write_ahead_log(path)

    def faults(self) -> list[str]:
        try:
            with self.read() as txn:
                found = txn.exec_driver_sql("PRAGMA integrity_check").scalars().all()
        except StorageError as error:
            return [str(error)]
        return [f"the catalog {self.path} is damaged: {line}" for line in found if line != "ok"]

    def close(self) -> None:
        self._engine.dispose()
        self.owner.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorname", "")
            hint = "; check that its disk has room" if code.startswith("SQLITE_IOERR") else ""
            raise StorageError(f"the catalog {self.path} failed: {error.orig}{hint}") from error

    def _create(self) -> None:
        """Build the catalog aside and link it into place, so that no process sees half of one."""
        draft = self.owner.folder / FILE_NAME
        engine = create_engine(URL.create("sqlite", database=str(draft)))
        with engine.begin() as txn:
            txn.exec_driver_sql("BEGIN")
            tables.metadata.create_all(txn, checkfirst=False)
            first_row = {"format_version": tables.FORMAT_VERSION, "tag": new_tag()}
            txn.execute(insert(tables.workspace), first_row)
        engine.dispose()
        _use_write_ahead_log(draft)
        try:
            self.path.hardlink_to(draft)
        except FileExistsError:
            pass
        finally:
            draft.unlink()


def new_tag() -> str:
    return os.urandom(4).hex()


def _use_write_ahead_log(path: Path) -> None:
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.close()


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = FAST")
