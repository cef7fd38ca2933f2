"""Daily totals, p99 and distinct clients over 30 days, through the Python API."""

from collections.abc import Iterator

import duckdb

import sqlsched
from benchmarks import harness, ours, workload
from benchmarks.harness import Contender, Figure, execute, once, race
from benchmarks.queries import TOTALS, Shape
from benchmarks.rollups_building import SKETCHES

DAYS = 30
DAY = 86_400
ASKED = (
    f"SELECT date_trunc('day', __time__) AS day, {TOTALS}, {SKETCHES} FROM r GROUP BY 1 ORDER BY 1"
)
EXACT = "quantile_disc(latency_ms, 0.99) AS p99, count(DISTINCT client_ip) AS clients"


def prepare():
    definition = f"""{ours.location(workload.logs(DAYS))};
        CREATE ROLLUP r SOURCE = access TIERS = ('1 hour', '1 day')
        AS SELECT host, {TOTALS}, {SKETCHES} FROM log GROUP BY ALL"""

    def build(home):
        execute(*harness.sqlsched(home, "sql", definition))
        execute(*harness.sqlsched(home, "run"))

    return once("rollup-30d", build, ours.version("sqlsched/algebra/s*.py"))


def run() -> Iterator[Figure]:
    by_hand = Shape("", f"SELECT bucket, {TOTALS}, {SKETCHES} FROM log GROUP BY 1", DAY)
    raw, found = workload.scan(workload.logs(DAYS)), {}
    with duckdb.connect() as database, sqlsched.connect(prepare()) as workspace:
        queries = {
            "duckdb": lambda: database.sql(f"{by_hand.by_hand(raw)} ORDER BY 1").pl(),
            "ours": lambda: workspace.sql(ASKED).polars(),
        }

        def check() -> None:
            # DuckDB's own estimates are rougher than these, so one day is computed exactly.
            first_day = f"read_parquet('{workload.logs(DAYS)}/{workload.START:%F}T*.parquet')"
            [(p99, clients)] = database.sql(f"SELECT {EXACT} FROM {first_day}").fetchall()
            theirs, mine = found["duckdb"], found["ours"]
            errors = mine["p99"][0] / p99 - 1, (mine["clients"][0] / clients - 1) / 5
            if (
                not mine["hits", "bytes"].equals(theirs["hits", "bytes"])
                or max(map(abs, errors)) > 0.01
            ):
                raise SystemExit(f"the answers differ:\n{theirs}\n{mine}")

        contenders = {
            name: Contender(lambda name=name: found.update({name: queries[name]()}))
            for name in queries
        }
        plain, rolled = race(contenders, check, repeats=1).values()
    yield Figure("DuckDB on the raw Parquet", plain.seconds, "s")
    yield Figure("from the rollup", rolled.seconds, "s")
    yield Figure("ratio", plain.seconds / rolled.seconds, "x", at_least=50)
