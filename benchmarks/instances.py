"""Backfills of many one-minute instances with ten rows each, so that bookkeeping is the cost."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import ours, workload
from benchmarks.harness import Figure, once, race, require_equal
from benchmarks.queries import BASE

FEW, MANY = 10_000, 100_000


def logs(minutes: int) -> Path:
    return once(f"minutes-{minutes}", lambda to: workload.write_sparse_files(to, minutes, 1000))


def prepare() -> None:
    logs(FEW), logs(MANY)


def run() -> Iterator[Figure]:
    job = ours.job(BASE.job, "1 minute")
    workspaces = {
        count: ours.Workspace(f"instances-{count}").define(ours.location(logs(count)), job)
        for count in (FEW, MANY)
    }

    def check() -> None:
        for count, workspace in workspaces.items():
            expected = replace(BASE, seconds=60).by_hand(workload.scan(logs(count)))
            require_equal(expected, workspace.result())

    contenders = {f"{n:,} instances": w.process("backfill", "j") for n, w in workspaces.items()}
    timings = race(contenders, check)
    for name, timing in timings.items():
        yield Figure(name, timing.seconds, "s")
        yield Figure(f"{name}: peak memory", timing.peak_mib, "MiB", at_most=1024)
    few, many = timings.values()
    yield Figure(f"{MANY:,} over {FEW:,}", many.seconds / few.seconds, "x", at_most=12)
