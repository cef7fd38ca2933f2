"""Task graphs: the cost of a task against Dagster's, and a windowed graph against unfused jobs."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import ours, workload
from benchmarks.harness import (
    ROOT,
    WORK,
    Contender,
    Figure,
    empty,
    peer,
    race,
    require_equal,
    sqlsched,
)
from benchmarks.ours import Workspace
from benchmarks.queries import BASE

DAGSTER = "dagster==1.13.35"
FEW, MANY, WIDTH = 100, 1_000, 10
# Each step's destination and query. A LIMIT with no ORDER BY keeps a query from fusing.
STEPS = {
    "totals": BASE.job.replace("FROM log", "FROM access"),
    "errors": "SELECT host, sum(hits)::BIGINT AS hits FROM totals WHERE status >= 500 GROUP BY ALL",
    "worst": "SELECT max(hits) AS hits, count(*) AS hosts FROM errors",
}
UNFUSED = "LIMIT 1000000"


def prepare() -> None:
    peer("dagster", DAGSTER)
    workload.logs()


def run() -> Iterator[Figure]:
    yield from trivial_tasks()
    yield from windows()


def parents(size: int) -> list[list[int]]:
    """A root, then layers of ten, each task after two of the layer before."""
    inner = ([n - WIDTH, n - WIDTH - (n - 1) % WIDTH + n % WIDTH] for n in range(WIDTH + 1, size))
    return [[], *[[0]] * WIDTH, *inner]


def project(size: int) -> Path:
    tasks = [
        f"DEFINE TASK t{n} {'AFTER ' * bool(after)}{', '.join(f't{p}' for p in after)} "
        f"AS SELECT {n}"
        for n, after in enumerate(parents(size))
    ]
    folder = empty(WORK / "runs" / f"graph-{size}-sql")
    (folder / "graph.sql").write_text(";\n".join([*tasks, "DEFINE TASK GRAPH g ROOTS = (t0)"]))
    return folder


def trivial_tasks() -> Iterator[Figure]:
    projects = {size: project(size) for size in (FEW, MANY)}
    workspaces = {size: Workspace(f"graph-{size}") for size in projects}
    contenders = {}
    for size, workspace in workspaces.items():
        workspace.do("deploy", projects[size])
        contenders[f"sqlsched, {size:,} tasks"] = workspace.process("sql", "EXECUTE TASK GRAPH g")
    new, folder = Workspace("graph-deploy").home, empty(WORK / "runs" / "dagster")
    deploy = sqlsched(new, "deploy", projects[MANY])
    contenders[f"Deploying {MANY:,} tasks"] = Contender(deploy, lambda: empty(new))
    (folder / "parents.json").write_text(json.dumps(parents(MANY)))
    program = [peer("dagster", DAGSTER) / "python", "-P", ROOT / "benchmarks" / "dagster_graph.py"]
    name = f"{DAGSTER.replace('==', ' ')}, {MANY:,} tasks"
    contenders[name] = Contender([*program, folder], lambda: empty(folder / "home"))

    def check() -> None:
        for size, workspace in workspaces.items():
            done = """SELECT count(DISTINCT name) AS n FROM system.task_history
                      WHERE state = 'SUCCEEDED'"""
            require_equal(f"SELECT {size} AS n", workspace.result(done))

    timings = race(contenders, check)
    yield from (Figure(label, timing.seconds, "s") for label, timing in timings.items())
    few, many, deploying, dagster = (timing.seconds for timing in timings.values())
    alone = min(map(float, (folder / "seconds.txt").read_text().split()))
    yield Figure("Dagster's fastest execution alone, without start-up", alone, "s")
    yield Figure("Speed over Dagster", dagster / many, "x", at_least=3)
    yield Figure("Speed over Dagster's execution alone", alone / many, "x", at_least=3)
    yield Figure(f"{MANY:,} tasks over {FEW:,}", many / few, "x", at_most=12)
    yield Figure("Deploying, against Dagster's execution alone", deploying, "s", at_most=alone)


def windows() -> Iterator[Figure]:
    source, names = ours.location(workload.logs()), list(STEPS)
    afters = ["", *(f"AFTER {name}" for name in names)]
    steps = [(name, after, STEPS[name]) for name, after in zip(names, afters, strict=False)]
    graph = (
        "CREATE TASK GRAPH g ROOTS = (totals) SCHEDULE = '5 minutes' WINDOW = '[-5m, @s)' STARTED"
    )
    definitions = {
        "Unfused jobs": [
            f"CREATE JOB {name} SCHEDULE = '5 minutes' AS {query} {UNFUSED}"
            for name, _, query in steps
        ],
        "Graph of INSERT statements": [
            *(f"CREATE LOGSTORE {name}" for name in names),
            *(
                f"CREATE TASK {name} {after} AS INSERT INTO {name} BY NAME {query} {UNFUSED}"
                for name, after, query in steps
            ),
            graph,
        ],
        "Graph of queries with a DESTINATION, which fuse": [
            *(f"CREATE TASK {n} {after} DESTINATION = {n} AS {query}" for n, after, query in steps),
            graph,
        ],
    }
    workspaces = {
        label: Workspace(f"windowed-{number}").define(source, *statements)
        for number, (label, statements) in enumerate(definitions.items())
    }
    until = workload.end().isoformat()

    def check() -> None:
        expected = BASE.by_hand(workload.scan(workload.logs()))
        jobs, *graphs = workspaces.values()
        for workspace in graphs:
            require_equal(expected, workspace.result("FROM totals"))
            require_equal(jobs.result("FROM worst"), workspace.result("FROM worst"))

    timings = race(
        {n: w.process("run", "--until", until) for n, w in workspaces.items()}, check, repeats=2
    )
    yield from (
        Figure(f"864 windows: {label}", each.seconds, "s") for label, each in timings.items()
    )
    jobs, inserts, _ = (timing.seconds for timing in timings.values())
    yield Figure("Graph of INSERT statements over unfused jobs", inserts / jobs, "x", at_most=1.5)
