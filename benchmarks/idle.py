"""Each tool with nothing to do, after the reference workload's backfill."""

from collections.abc import Iterator
from datetime import UTC, datetime

from benchmarks import backfill, peers, workload
from benchmarks.harness import Figure, race, require_equal
from benchmarks.queries import BASE

prepare = backfill.prepare


def run() -> Iterator[Figure]:
    days = workload.DAYS
    _, sqlmesh, _ = tools = peers.script(BASE, days), peers.sqlmesh(days), peers.dbt(days)
    sqlmesh.backfill.measure()
    contenders = {tool.name: tool.idle for tool in tools}
    for name, workspace in (workspaces := backfill.backfills(days)).items():
        workspace.do("run")
        # The job stays live, but no window of it falls due while the others are timed.
        contenders[name] = workspace.process(
            "run", "--until", datetime.now(UTC).isoformat(timespec="seconds")
        )

    def check() -> None:
        for workspace in workspaces.values():
            require_equal(sqlmesh.result(), workspace.result())

    seconds = {name: timing.seconds for name, timing in race(contenders, check, 5).items()}
    for name in contenders:
        yield Figure(name, seconds[name], "s")
    for name in workspaces:
        ratio = seconds[sqlmesh.name] / seconds[name]
        yield Figure(f"{name}: speed over {sqlmesh.name}", ratio, "x", at_least=4)
