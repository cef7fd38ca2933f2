"""Parquet options, one changed at a time, on a file of the size that a store writes.

Each figure is a ratio to the layout in use; lower is better.
"""

import re
from collections.abc import Iterator
from functools import partial

import duckdb

from benchmarks import workload
from benchmarks.harness import MIB, WORK, Contender, Figure, empty, race, require_equal
from benchmarks.queries import BASE, SHAPES
from stores.quoting import literal
from stores.write import MAX_FILE_ROWS, PARQUET_OPTIONS

IN_USE = "in use"
CHANGES = [
    "PARQUET_VERSION v1",
    "ROW_GROUP_SIZE 122880",
    "ROW_GROUP_SIZE 245760",
    "ROW_GROUP_SIZE 983040",
    "COMPRESSION_LEVEL 1",
    "COMPRESSION_LEVEL 9",
    "COMPRESSION snappy",
    "DICTIONARY_SIZE_LIMIT 4096",
    "DICTIONARY_SIZE_LIMIT 65536",
    "DICTIONARY_SIZE_LIMIT 200000",
    "WRITE_BLOOM_FILTER true",
]
ONE_WINDOW = "ts >= TIMESTAMPTZ '2026-03-01 04:00Z' AND ts < TIMESTAMPTZ '2026-03-01 04:05Z'"


def options_with(change: str) -> str:
    name = change.split()[0]
    kept = [each for each in re.split(r",\s*", PARQUET_OPTIONS) if each.split()[0] != name]
    return ", ".join([*kept, change])


def run() -> Iterator[Figure]:
    options = {IN_USE: PARQUET_OPTIONS} | {change: options_with(change) for change in CHANGES}
    folder = empty(WORK / "runs" / "layout")
    paths = {name: folder / f"{number}.parquet" for number, name in enumerate(options)}
    files = {name: literal(str(path)) for name, path in paths.items()}
    database = duckdb.connect(config={"enable_external_file_cache": False})
    database.execute(f"CREATE TABLE logs AS {workload.rows(0, MAX_FILE_ROWS)}")

    def check() -> None:
        for file in files.values():
            require_equal(BASE.by_hand(files[IN_USE]), BASE.by_hand(file))

    def timed(statement: str, repeats: int, check=lambda: None) -> dict[str, float]:
        texts = {name: statement.format(file=files[name], options=options[name]) for name in files}
        contenders = {name: Contender(partial(database.execute, texts[name])) for name in texts}
        return {name: 1000 * t.seconds for name, t in race(contenders, check, repeats).items()}

    measures = {
        ("write", "ms"): timed("COPY logs TO {file} ({options})", 1, check),
        ("size", "MiB"): {name: path.stat().st_size / MIB for name, path in paths.items()},
        ("base query", "ms"): timed(BASE.by_hand("{file}"), 7),
        ("top-N query", "ms"): timed(SHAPES["top-N"].by_hand("{file}"), 3),
        ("one window", "ms"): timed(BASE.by_hand(f"{{file}} WHERE {ONE_WINDOW}"), 15),
    }
    for (measure, unit), values in measures.items():
        yield Figure(f"{IN_USE}: {measure}", values[IN_USE], unit)
    for change in CHANGES:
        for (measure, _), values in measures.items():
            yield Figure(f"`{change}`: {measure}", values[change] / values[IN_USE], "x")
