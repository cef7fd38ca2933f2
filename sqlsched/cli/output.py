"""Results as a table, JSON, CSV or Parquet. DuckDB writes the rows, however many they are."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import click

from sqlsched.cli.common import printable
from sqlsched.querying import exporting
from stores import columns
from stores.database import Database

MAX_TABLE_ROWS = 10_000


@dataclass(frozen=True)
class Output:
    format: str
    path: Path | None = None

    @classmethod
    def of(cls, format_: str | None, path: Path | None = None) -> "Output":
        by_name = path.suffix.lower()[1:] if path else ""
        chosen = format_ or (by_name if by_name in exporting.FORMATS else "table")
        if chosen == "parquet" and path is None and sys.stdout.isatty():
            raise click.UsageError("Parquet is not for a terminal; name a file with -o")
        return cls(chosen, path)

    def write(self, database: Database, sql: str) -> None:
        if self.format == "table":
            result = database.describe(sql)
            query = exporting.formatted(result, sql, self.format)
            self._write_table(result, database.run(f"{query} LIMIT {MAX_TABLE_ROWS + 1}"))
            return
        options = {"ARRAY": "true"} if self.format == "json" else {}
        draft = exporting.write_draft(database, sql, self.format, options)
        with draft.open("rb") as written, self._opened() as target:
            shutil.copyfileobj(written, target)
        draft.unlink()

    def _write_table(self, result: Sequence[tuple[str, str]], rows: list[Any]) -> None:
        numeric = [columns.is_number(type_) for _, type_ in result]
        lines = list(table([name for name, _ in result], rows[:MAX_TABLE_ROWS], numeric))
        if len(rows) > MAX_TABLE_ROWS:
            lines.append(f"(the first {MAX_TABLE_ROWS:,} rows; for all, use --format csv or json)")
        with self._opened() as target:
            target.write("".join(f"{line}\n" for line in lines).encode())

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        if self.path is None:
            yield sys.stdout.buffer
            sys.stdout.flush()
        else:
            with self.path.open("wb") as file:
                yield file


def table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], right: Sequence[bool]
) -> Iterator[str]:
    """Aligned lines. Nothing is cut or wrapped, so they can be searched and piped."""
    from rich.cells import cell_len

    cells = [
        [printable("NULL" if cell is None else str(cell)).replace("\n", "\\n") for cell in row]
        for row in [header, *rows]
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["─" * width for width in widths])
    for row in cells:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        aligned = (p + c if r else c + p for c, p, r in zip(row, pads, right, strict=True))
        yield "  ".join(aligned).rstrip()


def echo_json(objects: Sequence[Any]) -> None:
    """For what is not the result of a query."""
    click.echo(
        json.dumps(objects, indent=2, default=lambda t: t.isoformat().replace("+00:00", "Z"))
    )
