"""The other ways to compute the aggregate, each at its best, in a project folder of its own."""

import json
import shutil
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from benchmarks import workload
from benchmarks.harness import WORK, Command, Contender, empty, execute, peer
from benchmarks.queries import BASE, Shape
from stores.quoting import literal

SQLMESH = "sqlmesh==0.236.4", "duckdb==1.5.6"  # SQLMesh refuses DuckDB 2
DBT = "dbt-core==1.11.17", "dbt-duckdb==1.12.0", "duckdb==2.0.1"
SCRIPT = "import sys, duckdb; duckdb.connect().execute(sys.argv[1])"
EXPORT = "import sys, duckdb; duckdb.connect(sys.argv[1], read_only=True).execute(sys.argv[2])"


@dataclass(frozen=True)
class Tool:
    name: str  # with its version and DuckDB's
    backfill: Contender
    idle: Contender  # the same program with nothing to compute
    output: Path
    export: Command = ()  # writes `output`, if the backfill does not

    def result(self) -> str:
        """A query for what the last backfill wrote."""
        if self.export:
            execute(*self.export)
        return f"FROM read_parquet({literal(str(self.output))})"


def install() -> tuple[Path, Path]:
    return peer("sqlmesh", *SQLMESH), peer("dbt", *DBT)


def allowed_seconds(script_seconds: float) -> float:
    """What a backfill may take, given the time of the hand-bucketed script."""
    return 1.25 * script_seconds + 0.3


def script(shape: Shape, days: int) -> Tool:
    output = empty(WORK / "runs" / "script") / "result.parquet"
    copy = _copy(shape.by_hand(workload.scan(workload.logs(days))), output)
    return Tool(
        _named("Hand-bucketed script", Path(sys.executable).parent),
        Contender([sys.executable, "-c", SCRIPT, copy], lambda: output.unlink(missing_ok=True)),
        Contender([sys.executable, "-c", SCRIPT, "SELECT 1"]),
        output,
    )


def sqlmesh(days: int) -> Tool:
    """One batch for all the history. The plan is applied beforehand, as our definitions are."""
    programs, _ = install()
    project = empty(WORK / "runs" / "sqlmesh")
    database, planned = project / "warehouse.duckdb", project / "planned.duckdb"
    config = {
        "gateways": {"local": {"connection": {"type": "duckdb", "database": str(database)}}},
        "model_defaults": {"dialect": "duckdb"},
        "disable_anonymized_analytics": True,
    }
    rows = f"{workload.scan(workload.logs(days))} WHERE ts BETWEEN @start_tstz AND @end_tstz"
    model = f"""
        MODEL (name bench.totals, kind INCREMENTAL_BY_TIME_RANGE (time_column __time__),
               cron '*/5 * * * *', start '{workload.START:%F}',
               end '{workload.end(days) - timedelta(days=1):%F}',
               columns (__time__ TIMESTAMPTZ, host TEXT, status INT,
                        hits BIGINT, bytes BIGINT, latency_ms DOUBLE));
        {BASE.by_hand(rows).replace("* EXCLUDE (bucket)", "host, status, hits, bytes, latency_ms")}
    """
    _write(project, {"config.yaml": json.dumps(config), "models/totals.sql": model})
    program = ["env", "MAX_FORK_WORKERS=1", programs / "sqlmesh", "--paths", project]
    program += ["--log-file-dir", project / "logs"]
    first = f"{workload.START:%F} 00:00:01"
    execute(*program, "plan", "--auto-apply", "--no-prompts", "--execution-time", first)
    shutil.copy(database, planned)
    run = [*program, "run", "--skip-janitor"]
    return Tool(
        _named(SQLMESH[0], programs),
        Contender(run, lambda: shutil.copy(planned, database)),
        Contender(run),  # idle once it has run
        *_exported(programs, database, "bench.totals"),
    )


def dbt(days: int) -> Tool:
    """Hourly microbatches, each of which reads only its own file."""
    _, programs = install()
    project = empty(WORK / "runs" / "dbt")
    database = project / "warehouse.duckdb"
    settings = {"name": "bench", "profile": "bench", "flags": {"send_anonymous_usage_stats": False}}
    target = {"type": "duckdb", "path": str(database), "settings": {"TimeZone": "UTC"}}
    profiles = {"bench": {"target": "local", "outputs": {"local": target}}}
    hour = "{{ model.batch.event_time_start.strftime('%Y-%m-%dT%H') if model.batch }}"
    model = f"""
        {{{{ config(materialized='incremental', incremental_strategy='microbatch',
                    event_time='__time__', batch_size='hour', begin='{workload.START:%F}') }}}}
        {BASE.by_hand(f"read_parquet('{workload.logs(days)}/{hour}.parquet')")}"""
    files = {"dbt_project.yml": json.dumps(settings), "profiles.yml": json.dumps(profiles)}
    _write(project, files | {"models/totals.sql": model})
    run = [programs / "dbt", "run", "--project-dir", project, "--profiles-dir", project]
    run += ["--quiet", "--log-level-file", "none", "--no-write-json"]
    history = ["--event-time-start", f"{workload.START:%F}"]
    history += ["--event-time-end", f"{workload.end(days):%F}"]
    return Tool(
        _named(DBT[0], programs),
        Contender([*run, *history], lambda: database.unlink(missing_ok=True)),
        Contender([*run, "--exclude", "totals"]),
        *_exported(programs, database, "totals"),
    )


def _named(name: str, programs: Path) -> str:
    engine = execute(programs / "python", "-c", "import duckdb; print(duckdb.__version__)")
    return f"{name.replace('==', ' ')} (DuckDB {engine.strip()})"


def _write(project: Path, files: dict[str, str]) -> None:
    (project / "models").mkdir()
    for name, text in files.items():
        (project / name).write_text(text)


def _copy(query: str, output: Path) -> str:
    return f"COPY ({query}) TO {literal(str(output))} (FORMAT parquet, COMPRESSION zstd)"


def _exported(programs: Path, database: Path, table: str) -> tuple[Path, Command]:
    output = database.with_suffix(".parquet")
    return output, [programs / "python", "-c", EXPORT, database, _copy(f"FROM {table}", output)]
