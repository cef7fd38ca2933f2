"""What every suite shares: a work folder, peers, fair timing, and figures with their targets."""

import compileall
import os
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import duckdb
from polars.testing import assert_frame_equal

ROOT = Path(__file__).resolve().parent.parent
WORK = Path(os.environ.get("SQLSCHED_BENCH_DIR", ROOT / "benchmarks" / ".work")).resolve()
SQLSCHED = Path(sys.executable).with_name("sqlsched")
MIB = 2**20
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true",
}

Command = Sequence[str | Path]


def execute(*command: str | Path) -> str:
    """Run a command to its end, and give what it printed."""
    done = subprocess.run(command, env=os.environ | NO_TELEMETRY, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def sqlsched(home: Path, *arguments: str | Path) -> Command:
    return [SQLSCHED, "--home", home, *arguments]


def empty(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def once(name: str, build: Callable[[Path], object], version: str = "") -> Path:
    """A folder under WORK, filled by `build` on first use, and again for another `version`."""
    folder = WORK / name
    if not (ready := folder / ".ready").exists() or ready.read_text() != version:
        print(f"preparing {folder}", file=sys.stderr)
        build(empty(folder))
        ready.write_text(version)
    return folder


def peer(name: str, *requirements: str) -> Path:
    """The `bin` folder of a peer's own environment. Pip compiles its bytecode."""

    def install(folder: Path) -> None:
        venv.create(folder, with_pip=True, symlinks=True)
        execute(folder / "bin" / "pip", "install", "--compile", *requirements)

    return once(f"peers/{name}", install) / "bin"


def compile_bytecode() -> None:
    """As pip does on installing, which an editable install and some other installers leave out."""
    for folder in (ROOT / "sqlsched", ROOT / "stores", sysconfig.get_path("purelib")):
        compileall.compile_dir(folder, quiet=2)


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float = 0  # of a whole process; not known for a call


@dataclass(frozen=True)
class Contender:
    work: Command | Callable[[], object]  # a whole process, or a call inside this one
    reset: Callable[[], object] = lambda: None  # before each run, untimed

    def measure(self) -> Timing:
        self.reset()
        if callable(self.work):
            began = time.perf_counter()
            self.work()
            return Timing(time.perf_counter() - began)
        stopwatch = ROOT / "benchmarks" / "stopwatch.py"
        seconds, peak = execute(sys.executable, "-IS", stopwatch, *self.work).split()
        return Timing(float(seconds), int(peak) / MIB)


def race(
    contenders: Mapping[str, Contender], check: Callable[[], object], repeats: int = 3
) -> dict[str, Timing]:
    """Each contender's median time and highest peak.

    An untimed round warms the caches and leaves results for `check`. After it the contenders take
    turns, so that a machine that drifts slows them all alike.
    """
    for contender in contenders.values():
        contender.measure()
    check()
    rounds = [[each.measure() for each in contenders.values()] for _ in range(repeats)]
    return {
        name: Timing(median(run.seconds for run in runs), max(run.peak_mib for run in runs))
        for name, runs in zip(contenders, zip(*rounds, strict=True), strict=True)
    }


def require_equal(expected: str, found: str) -> None:
    """Stop unless two queries give the same rows, and some. Floats may differ by rounding."""
    with duckdb.connect() as database:
        left, right = (database.sql(f"FROM ({q}) ORDER BY ALL").pl() for q in (expected, found))
    if left.is_empty():
        raise SystemExit(f"no rows to compare in: {expected}")
    assert_frame_equal(left, right, check_dtypes=False, rel_tol=1e-9, abs_tol=0)


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def row(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = ", ".join(f"{k} {self._spell(v)}" for k, v in bounds.items() if v is not None)
        verdict = ("met" if self.met else "**missed**") if target else ""
        return f"| {self.name} | {self._spell(self.value)} | {target} | {verdict} |"

    def _spell(self, value: float) -> str:
        digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{digits} {self.unit}".strip()
