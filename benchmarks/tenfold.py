"""The backfill at ten times the history. Flat memory is taken to mean within a quarter."""

from collections.abc import Iterator

from benchmarks import backfill, workload
from benchmarks.harness import Figure

DAYS = 10 * workload.DAYS


def prepare() -> None:
    for days in (workload.DAYS, DAYS):
        backfill.prepare(days)


def run() -> Iterator[Figure]:
    figures = {figure.name: figure for figure in backfill.run(DAYS, repeats=1)}
    yield from figures.values()
    for name, workspace in backfill.backfills(workload.DAYS).items():
        small = workspace.process("backfill", "j").measure().peak_mib
        large = figures[f"{name}: peak memory"].value
        yield Figure(f"{name}: peak memory at 1x", small, "MiB", at_most=1024)
        yield Figure(f"{name}: peak memory, 10x over 1x", large / small, "x", at_most=1.25)
