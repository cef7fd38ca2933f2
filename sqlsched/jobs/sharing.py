"""Jobs that are due on one source read it once, through a summary that serves them all.

The first to run writes the summary to a scratch file. Each job then takes its own step as ever,
with that file for its source, and so commits and fails by itself.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from sqlsched.engines.orders import Order
from sqlsched.home import Home, reach_of
from sqlsched.jobs import owed, runs
from sqlsched.jobs.job import Job
from stores.errors import Error
from stores.spans import Spans

if TYPE_CHECKING:
    from sqlsched.engines.shared_scan import SharedScan

MIN_ROWS = 250_000  # fewer are read sooner than it can be decided whether to share them


class Sharing:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._due: Sequence[Job] = ()
        self._scans: dict[str, SharedScan] = {}  # by job
        self._unused: set[str] = set()
        self._lock = threading.Lock()

    def expect(self, jobs: Sequence[Job]) -> None:
        """Hear which jobs are about to take a step. The scans of the others go."""
        self._due = jobs
        for name in self._scans.copy().keys() - {job.name for job in jobs}:
            self._scans.pop(name, None)

    def scan_for(self, job: Job, order: Order, seconds: float) -> "SharedScan | None":
        """A scan that serves the order, made now if that pays. Its file lasts while it is held."""
        if not _group(job) or _rows_read(order) < MIN_ROWS:
            return None
        with self._lock:
            if not self._has_scan(job, order) and (peers := self._peers(job, order)):
                scan = self._make(order, peers, seconds)
                self._scans |= {each.name: scan for each in [job, *peers] if scan.took(each.recipe)}
                self._unused |= {each.name for each in peers if scan.has_rows_for(each.recipe)}
            self._unused.discard(job.name)
            return self._scans.get(job.name)

    def serves(self, job: Job) -> bool:
        """Whether a scan has been made for the job since its last step."""
        return job.name in self._unused

    def _has_scan(self, job: Job, order: Order) -> bool:
        scan = self._scans.get(job.name)
        return bool(scan and scan.reaches(order))

    def _peers(self, job: Job, order: Order) -> list[Job]:
        """The other jobs on its source that have yet to compute the middle of the order's time."""
        middle = order.instances[len(order.instances) // 2].start
        around, found = Spans([(middle, middle + 1)]), []
        with self._home.catalog.read() as txn:
            for peer in self._due:
                if (
                    peer.name == job.name
                    or _group(peer) != _group(job)
                    or self._has_scan(peer, order)
                ):
                    continue
                states = {run.status for run in runs.overlapping(txn, peer.ledger, around)}
                unplanned = not states and (peer.timing.start_at or middle) <= middle
                if unplanned or runs.STARTING in states or (states and owed.has_news(peer)):
                    found.append(peer)
        return found

    def _make(self, order: Order, peers: Sequence[Job], seconds: float) -> "SharedScan":
        from sqlsched.engines.shared_scan import SharedScan
        from sqlsched.engines.supervision import time_limit

        scan = SharedScan(order)
        with (
            suppress(Error),  # it is some job's own failure, which that job will meet by itself
            self._home.database(reach_of(order.inputs)) as database,
            time_limit(database, seconds),
        ):
            scan.compute(database, [(peer.recipe, peer.timing.timetable) for peer in peers])
        return scan


def _group(job: Job) -> tuple[int, str] | None:
    shares = job.recipe.engine == "duckdb" and len(job.inputs) == 1 and job.inputs[0].timed
    return (job.inputs[0].id, job.recipe.zone) if shares else None


def _rows_read(order: Order) -> float:
    """If each file's rows are spread evenly."""
    spans = Spans((each.start, each.end) for each in order.instances)
    return sum(
        file.rows * (end - start) / (file.end - file.start)
        for file in order.inputs[0].files
        for start, end in Spans([(file.start, file.end)]) & spans
    )
