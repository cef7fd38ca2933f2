"""One step of a graph without a WINDOW: claim an attempt, drive it, and retry it if it failed."""

from functools import partial

from sqlsched import planning
from sqlsched.agenda import Done
from sqlsched.definitions import Registry
from sqlsched.graphs import attempts, records, versions
from sqlsched.graphs.driving import Driver
from sqlsched.graphs.flow import FAILED, SKIPPED
from sqlsched.graphs.overlap import blockers
from sqlsched.graphs.performing import Stage
from sqlsched.graphs.records import AUTOMATIC_RETRY, BY_TRIGGER, RUNS, GraphRun
from sqlsched.home import Home
from sqlsched.jobs.settling import MAX_DEATHS
from sqlsched.reports import Report
from stores import leases
from stores.catalog import Transaction


def step(home: Home, run_id: int, poll_seconds: float) -> Done:
    """`poll_seconds` is when to ask again, if the run is another process's or must wait for one."""
    now = home.clock.now()
    with leases.leasing(home.catalog) as held:
        with home.catalog.write() as txn:
            run = records.newest(txn, RUNS.c.id == run_id, records.OPEN)
            if run is None:
                return Done(progress=True)
            if run.due_at > now and not run.cancelled:
                return Done(again_at=run.due_at)
            if (stage := _claim(home, txn, run, now, held)) is None:
                return Done(again_at=now + poll_seconds)
        Driver(home, stage, [run]).drive()
        with home.catalog.write() as txn:
            leases.require(txn, stage.lease)
            report, suspension = _conclude(txn, stage, run, home.clock.now())
            leases.end(txn, stage.lease)
    home.observer.progress(stage.graph.name, 1, 1)
    if suspension:
        home.observer.notice(suspension)
    return Done(report, progress=True)


def _claim(
    home: Home, txn: Transaction, run: GraphRun, now: float, held: leases.Held
) -> Stage | None:
    if any(lease.write == run.lease for lease in leases.live(home.catalog, txn)):
        return None
    version = versions.load(txn, run.graph, run.version)
    may_wait = run.started_at is None and not run.cancelled
    if may_wait and any(other.is_ahead_of(run) for other in blockers(txn, run.graph, version)):
        return None
    if run.lease is not None:  # a death costs no retry, but must not come back for ever
        run.deaths += 1
        if run.deaths >= MAX_DEATHS:
            message = f"its process died {MAX_DEATHS} times on this task; it may need more memory"
            attempts.end_executing(txn, run, FAILED, message, now)
    lease = leases.acquire(home.catalog, txn, now, f"graph run {run.id}")
    held.lease, held.give_back = lease, partial(attempts.give_back, runs=[run])
    attempts.begin(txn, [run], lease, now)
    return attempts.stage_for(Registry(txn), versions.with_id(txn, run.graph), version, lease)


def _conclude(
    txn: Transaction, stage: Stage, run: GraphRun, now: float
) -> tuple[Report, str | None]:
    attempts.end(txn, stage.version, [run], now)
    if run.state == SKIPPED and run.cause == BY_TRIGGER:  # a trigger that did not fire is no run
        records.remove(txn, RUNS.c.id == run.id)
        return Report(), None
    if run.state == FAILED and run.failures < stage.version.graph["TASK_AUTO_RETRY_ATTEMPTS"]:
        due_at, held = now + planning.back_off(run.failures + 1), records.held_now(Registry(txn))
        records.add(txn, [records.next_attempt(run, stage.version, held, AUTOMATIC_RETRY, due_at)])
        return Report(), None
    ended = records.ended(stage.graph, run)
    return Report(runs=[ended]), attempts.count_outcomes(txn, stage, [run.state])
