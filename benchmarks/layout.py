"""The Parquet options of ingest, one changed at a time, on a file of the size that it writes.

Each figure is a ratio to the layout in use; lower is better.
"""

from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import duckdb

from benchmarks import workload
from benchmarks.harness import WORK, Contender, Figure, empty, race, require_equal
from benchmarks.queries import BASE
from stores import arrow
from stores.columns import TIME
from stores.quoting import literal

ROWS = 1_120_000
IN_USE = "in use"
CHANGES = [
    ("row_group_size", 122_880),
    ("row_group_size", 307_200),
    ("row_group_size", 1_228_800),
    ("write_page_index", False),
    ("max_rows_per_page", 20_000),
    ("compression_level", 1),
    ("compression_level", 9),
    ("compression", "lz4"),
]
ONE_WINDOW = f"{TIME} >= '2026-03-01 01:00Z' AND {TIME} < '2026-03-01 01:05Z'"


def run() -> Iterator[Figure]:
    changes = {IN_USE: {}} | {f"`{key} = {value}`": {key: value} for key, value in CHANGES}
    folder = empty(WORK / "runs" / "layout")
    paths = {name: folder / f"{number}.parquet" for number, name in enumerate(changes)}
    database = duckdb.connect(config={"enable_external_file_cache": False})
    rows = f"SELECT * RENAME (ts AS {TIME}) FROM ({workload.rows(0, ROWS)})"
    table = database.sql(rows).to_arrow_table()

    def write(name: str) -> None:
        with patch.dict(arrow.OPTIONS, changes[name]):
            arrow.write_file(table, str(paths[name]))

    def query(name: str, condition: str = "true") -> str:
        return BASE.by_hand(f"{literal(str(paths[name]))} WHERE {condition}", TIME)

    def check() -> None:
        for name in changes:
            require_equal(query(IN_USE), query(name))

    def timed(work: Callable[[str], object], repeats: int) -> dict[str, float]:
        contenders = {name: Contender(partial(work, name)) for name in changes}
        return {name: 1000 * t.seconds for name, t in race(contenders, check, repeats).items()}

    measures = {
        ("write", "ms"): timed(write, 3),
        ("size", "MB"): {name: path.stat().st_size / 1e6 for name, path in paths.items()},
        ("all windows", "ms"): timed(lambda name: database.execute(query(name)).fetchall(), 9),
        ("one window", "ms"): timed(
            lambda n: database.execute(query(n, ONE_WINDOW)).fetchall(), 15
        ),
    }
    for name in changes:
        for (measure, unit), values in measures.items():
            if name == IN_USE:
                yield Figure(f"{name}: {measure}", values[name], unit)
            else:
                yield Figure(f"{name}: {measure}", values[name] / values[IN_USE], "x")
