"""The reference workload's backfill against the peers, over the same files and once ingested."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import ours, peers, workload
from benchmarks.harness import Contender, Figure, empty, race, require_equal, sqlsched
from benchmarks.ours import Workspace
from benchmarks.queries import BASE

IN_PLACE, INGESTED, DEFINE = "sqlsched, LOCATION", "sqlsched, ingested", "Defining the LOCATION"


def prepare(days: int = workload.DAYS) -> None:
    peers.install()
    ours.ingested(days)


def backfills(days: int) -> dict[str, Workspace]:
    job, location = ours.job(BASE.job), ours.location(workload.logs(days))
    return {
        IN_PLACE: Workspace(f"in-place-{days}d").define(location, job),
        INGESTED: Workspace(f"ingested-{days}d", ours.ingested(days)).define(job),
    }


def run(days: int = workload.DAYS, repeats: int = 3) -> Iterator[Figure]:
    script, sqlmesh, dbt = tools = peers.script(BASE, days), peers.sqlmesh(days), peers.dbt(days)
    workspaces, new = backfills(days), Workspace("definition").home
    definition = f"{ours.location(workload.logs(days))}; {ours.job(BASE.job)}"
    contenders = {name: each.process("backfill", "j") for name, each in workspaces.items()}
    contenders |= {tool.name: tool.backfill for tool in tools}
    contenders[DEFINE] = Contender(sqlsched(new, "sql", definition), lambda: empty(new))

    def check() -> None:
        for other in (sqlmesh, dbt, *workspaces.values()):
            require_equal(script.result(), other.result())

    timings = race(contenders, check, repeats)
    seconds = {name: timing.seconds for name, timing in timings.items()}
    for name, timing in timings.items():
        yield Figure(name, timing.seconds, "s")
        limit = 1024 if name in workspaces else None
        yield Figure(f"{name}: peak memory", timing.peak_mib, "MiB", at_most=limit)
    for name, peer, target in [
        (IN_PLACE, sqlmesh, 2.2),
        (IN_PLACE, dbt, 4),
        (INGESTED, sqlmesh, 3),
    ]:
        ratio = Figure(f"{name}: speed over {peer.name}", seconds[peer.name] / seconds[name], "x")
        yield replace(ratio, at_least=target) if days == workload.DAYS else ratio
    bound = peers.allowed_seconds(seconds[script.name])
    yield Figure(f"{IN_PLACE}, against the script", seconds[IN_PLACE], "s", at_most=bound)
    before, after = (
        sum(Path(f).stat().st_size for f in w.files("access")) for w in workspaces.values()
    )
    yield Figure("Original files", before / 1e6, "MB")
    yield Figure("Ingested store: smaller by", 100 * (1 - after / before), "%", at_least=20)
