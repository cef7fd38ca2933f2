"""Building tiers by host from the reference workload. Whole process."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import ours, peers, workload
from benchmarks.harness import Figure, race, require_equal
from benchmarks.queries import TOTALS, Shape

SKETCHES = "approx_quantile(latency_ms, 0.99) AS p99, approx_count_distinct(client_ip) AS clients"
FINEST, THREE = "'1 minute'", "'1 minute', '1 hour', '1 day'"


def prepare() -> None:
    workload.logs()


def rollup(name: str, tiers: str, measures: str, days: int = workload.DAYS) -> ours.Workspace:
    definition = f"""CREATE ROLLUP r SOURCE = access TIERS = ({tiers})
                     AS SELECT host, {measures} FROM log GROUP BY ALL"""
    return ours.Workspace(name).define(ours.location(workload.logs(days)), definition)


def size(paths: list[str] | list[Path]) -> int:
    return sum(Path(path).stat().st_size for path in paths)


def run() -> Iterator[Figure]:
    yield from compare("totals", TOTALS, repeats=3)
    yield from compare("with both sketches", f"{TOTALS}, {SKETCHES}", repeats=1)


def compare(label: str, measures: str, repeats: int) -> Iterator[Figure]:
    by_hand = f"SELECT bucket, host, {measures} FROM log GROUP BY ALL"
    script = peers.script(Shape("", by_hand, seconds=60), workload.DAYS)
    one, three = rollup("one-tier", FINEST, measures), rollup("three-tiers", THREE, measures)

    def check() -> None:
        totals = (
            f"SELECT date_trunc('minute', __time__) AS __time__, host, {TOTALS} FROM r GROUP BY ALL"
        )
        expected = f"SELECT __time__, host, hits, bytes, latency_ms FROM ({script.result()})"
        require_equal(expected, one.result(totals))
        whole = f"SELECT host, {measures} FROM r GROUP BY ALL"
        require_equal(one.result(whole), three.result(whole))

    contenders = {
        "script": script.backfill,
        "one": one.process("run"),
        "three": three.process("run"),
    }
    hand, finest, every = race(contenders, check, repeats).values()
    sketched = SKETCHES in measures
    yield Figure(f"{label}: hand-bucketed query", hand.seconds, "s")
    yield Figure(f"{label}: the minute tier", finest.seconds, "s")
    yield Figure(
        f"{label}: their ratio", finest.seconds / hand.seconds, "x", at_most=3 if sketched else None
    )
    yield Figure(f"{label}: three tiers over one", every.seconds / finest.seconds, "x", at_most=1.5)
    yield Figure(f"{label}: peak memory", every.peak_mib, "MiB", at_most=1024)
    share = 100 * size(three.files("r_1h")) / size(list(workload.logs().glob("*.parquet")))
    yield Figure(f"{label}: the hourly tier's size", share, "% of raw", at_most=3)
