"""Five shapes of query over the same files. The target is 1.25x the script's time, plus 0.3 s."""

from collections.abc import Iterator

from benchmarks import ours, peers, workload
from benchmarks.harness import Figure, race, require_equal
from benchmarks.queries import SHAPES


def prepare() -> None:
    workload.logs()


def run(days: int = workload.DAYS, repeats: int = 3) -> Iterator[Figure]:
    defined = ours.Workspace("shapes").define(ours.location(workload.logs(days)))
    for name, shape in SHAPES.items():
        workspace = ours.Workspace("shape", defined.home).define(ours.job(shape.job))
        yield from compare(name, workspace, peers.script(shape, days), repeats)


def compare(
    name: str, workspace: ours.Workspace, script: peers.Tool, repeats: int
) -> Iterator[Figure]:
    contenders = {"script": script.backfill, "ours": workspace.process("backfill", "j")}
    timings = race(contenders, lambda: require_equal(script.result(), workspace.result()), repeats)
    by_hand, fused = timings.values()
    yield Figure(f"{name}: script", by_hand.seconds, "s")
    yield Figure(
        f"{name}: sqlsched", fused.seconds, "s", at_most=peers.allowed_seconds(by_hand.seconds)
    )
    yield Figure(f"{name}: sqlsched's peak memory", fused.peak_mib, "MiB", at_most=1024)
