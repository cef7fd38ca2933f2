"""A consistent copy of a workspace, taken while others write."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from sqlalchemy import delete, update

from stores import files, leases, tables
from stores.catalog import FILE_NAME, Catalog, new_tag
from stores.errors import Error, StorageError
from stores.files import DataFile
from stores.storage import Storage, filesystem, reporting, sync

DRAFT = "unfinished-backup"


def write(
    catalog: Catalog,
    storage: Storage,
    target: Path,
    extras: Sequence[Path],
    now: float,
    progress: Callable[[int, int], None],
) -> None:
    """Copy the catalog, its live files and the `extras`. The catalog takes its place last."""
    draft = target / DRAFT
    with reporting(str(target)):
        _prepare(target, catalog.path.parent)
        draft.mkdir()
        try:
            with leases.holding(catalog, now):
                catalog.copy_to(draft / FILE_NAME)
                _fill(draft, storage, progress)
            for extra in extras:
                sync(shutil.copy(extra, str(draft)))
            sync(str(draft / FILE_NAME))
            for path in sorted(draft.iterdir(), key=lambda path: path.name == FILE_NAME):
                path.rename(target / path.name)
                sync(str(target))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        sync(str(target.parent))


def _prepare(target: Path, home: Path) -> None:
    if target.resolve().is_relative_to(home.resolve()):
        raise Error(f"{target} is inside the workspace; choose a folder outside it")
    if not target.exists():
        target.mkdir(parents=True, mode=home.stat().st_mode | 0o700)
    elif not target.is_dir() or any(target.iterdir()):
        raise Error(f"{target} is not an empty folder; choose a new or empty one")


def _fill(draft: Path, source: Storage, progress: Callable[[int, int], None]) -> None:
    """Bring the copied catalog its files, and drop what belongs only to the original."""
    with closing(Catalog(draft)) as copy, copy.write() as txn:
        # Put back among newer files, it must not take those for its own orphans.
        txn.execute(update(tables.workspace), {"tag": new_tag()})
        txn.execute(delete(tables.leases))
        txn.execute(delete(tables.files).where(~files.LIVE))
        own = [file for file in files.of_every_store(txn) if file.is_own]
        destination = Storage(str(draft.absolute() / "data"), source.tag)
        for done, file in enumerate(own, start=1):
            files.restamp(txn, {file.id: _copy(file, source, destination)})
            progress(done, len(own))


def _copy(file: DataFile, source: Storage, destination: Storage) -> str:
    """Copy a file, check the copy, and return its stamp."""
    source.verify([file])
    path = Path(destination.url(file))
    path.parent.mkdir(parents=True, exist_ok=True)
    filesystem(source.root).get_file(source.url(file), str(path))
    _, stamp, checksum = destination.seal(file.path)
    if checksum != file.checksum:
        source.verify([file], thorough=True)
        raise StorageError(f"the copy {path} differs from its original; check the disk")
    return stamp
