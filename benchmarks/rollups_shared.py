"""Twelve jobs in one `run`, against a script of twelve hand-bucketed queries. Whole process."""

import sys
from collections.abc import Iterator, Mapping

from benchmarks import harness, ours, peers, workload
from benchmarks.harness import WORK, Contender, Figure, empty, execute, race, require_equal
from benchmarks.queries import Shape
from stores.quoting import literal

MEASURES = ("count(*) AS hits", "sum(bytes)::BIGINT AS bytes", "avg(latency_ms) AS latency_ms")


def shape(keys: str, measure: str) -> Shape:
    return Shape(
        *(f"SELECT {by}, {measure} FROM log GROUP BY ALL" for by in (keys, f"bucket, {keys}"))
    )


TWELVE = [
    shape(keys, measure)
    for keys in ("host", "status", "method", "host, status, method")
    for measure in MEASURES
]
HIGH_CARDINALITY = [shape("path", MEASURES[0]), shape("path, status", MEASURES[1])]


def prepare() -> None:
    workload.logs()


def defined(name: str, shapes: Mapping[str, Shape]) -> ours.Workspace:
    # The end keeps the runs from also computing the empty windows since the jobs were defined.
    timing = f"SOURCE = access SCHEDULE = '5 minutes' END_AT = '{workload.end():%F} 00:00:01'"
    jobs = (f"CREATE JOB {job} {timing} AS {each.job}" for job, each in shapes.items())
    return ours.Workspace(name).define(ours.location(workload.logs()), *jobs)


def run() -> Iterator[Figure]:
    yield from twelve()
    yield from high_cardinality()


def twelve() -> Iterator[Figure]:
    shapes = {f"j{number}": each for number, each in enumerate(TWELVE)}
    workspace, folder = defined("twelve", shapes), empty(WORK / "runs" / "twelve-script")
    outputs = {job: literal(str(folder / f"{job}.parquet")) for job in shapes}
    logs = workload.scan(workload.logs())
    script = ";".join(
        f"COPY ({each.by_hand(logs)}) TO {outputs[job]} (COMPRESSION zstd)"
        for job, each in shapes.items()
    )

    def check() -> None:
        for job, output in outputs.items():
            require_equal(f"FROM {output}", workspace.result(f"FROM {job}"))

    contenders = {"script": Contender([sys.executable, "-c", peers.SCRIPT, script])}
    by_hand, shared = race(contenders | {"ours": workspace.process("run")}, check).values()
    yield Figure("twelve hand-bucketed queries", by_hand.seconds, "s")
    yield Figure("twelve jobs in one run", shared.seconds, "s")
    yield Figure("ratio", by_hand.seconds / shared.seconds, "x", at_least=4)


def high_cardinality() -> Iterator[Figure]:
    shapes = {f"j{number}": each for number, each in enumerate(HIGH_CARDINALITY)}
    together, apart = defined("together", shapes), defined("apart", shapes)

    def one_by_one() -> None:
        for job in shapes:
            execute(*harness.sqlsched(apart.home, "backfill", job))

    def check() -> None:
        for job in shapes:
            require_equal(apart.result(f"FROM {job}"), together.result(f"FROM {job}"))

    contenders = {"apart": Contender(one_by_one, apart.save()), "together": together.process("run")}
    alone, shared = race(contenders, check, repeats=1).values()
    yield Figure("two jobs by path, run apart", alone.seconds, "s")
    yield Figure("the same in one run", shared.seconds, "s", at_most=alone.seconds)
