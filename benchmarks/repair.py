"""Late rows in three far-apart windows, against the backfill. Start-up is left out of both."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from operator import methodcaller

import duckdb

from benchmarks import ours, workload
from benchmarks.harness import Figure, race, require_equal
from benchmarks.queries import BASE

LATE_ROWS = 100  # in each window


def prepare() -> None:
    ours.ingested(workload.DAYS)


def late_rows(days: int) -> str:
    """Second copies of rows near the start, the middle and the end of the history."""
    firsts = (days * workload.ROWS_PER_DAY * twelfth // 12 + 1000 for twelfth in (1, 6, 11))
    return " UNION ALL ".join(workload.rows(first, first + LATE_ROWS) for first in firsts)


def backfilled_then_late(days: int) -> ours.Workspace:
    workspace = ours.Workspace(f"repair-{days}d", ours.ingested(days)).define(ours.job(BASE.job))
    workspace.do("run", "--until", workload.end(days).isoformat())
    duckdb.sql(late_rows(days)).write_parquet(str(late := workspace.folder / "late.parquet"))
    workspace.do("ingest", "access", late, "--time-column", "ts")
    return workspace


def run(histories: Sequence[int] = (workload.DAYS,)) -> Iterator[Figure]:
    fresh = ours.Workspace("unrepaired", ours.ingested(workload.DAYS)).define(ours.job(BASE.job))
    workspaces = {days: backfilled_then_late(days) for days in histories}

    def check() -> None:
        for days, workspace in workspaces.items():
            every = f"(FROM {workload.scan(workload.logs(days))} UNION ALL {late_rows(days)})"
            require_equal(BASE.by_hand(every), workspace.result())

    calls = {f"Backfill of {workload.DAYS} days": fresh.call(lambda db: db.backfill("j"))}
    for days, workspace in workspaces.items():
        # With `until`, no window of the present falls due.
        repairing = methodcaller("run", until=workload.end(days))
        calls[f"Repair in {days} days"] = workspace.call(repairing)
    with ExitStack() as stack:
        timings = race({name: stack.enter_context(call) for name, call in calls.items()}, check, 5)
    (name, backfill), *repairs = ((name, 1000 * each.seconds) for name, each in timings.items())
    yield Figure(name, backfill, "ms")
    for name, repair in repairs:
        yield Figure(name, repair, "ms", at_most=backfill / 10)
    for name, repair in repairs[1:]:
        yield Figure(f"{name}, over {histories[0]}", repair / repairs[0][1], "x", at_most=1.1)
