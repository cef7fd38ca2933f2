"""The reference workload: access-log rows in hourly zstd Parquet files, the same on every run."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow.parquet

from benchmarks.harness import WORK
from stores.quoting import literal

START = datetime(2026, 3, 1, tzinfo=UTC)
DAYS = 3
ROWS_PER_DAY = 10_000_000


def rows(first: int, last: int, per_day: int = ROWS_PER_DAY) -> str:
    """SQL for rows `first` to `last` (excluded), in time order, stamped to the ms."""
    step_us = 86_400_000_000 // per_day
    return f"""
        SELECT make_timestamptz(({int(START.timestamp()) * 1_000_000} + n * {step_us}
                   + (hash(n * 10) % {step_us})::BIGINT) // 1000 * 1000) AS ts,
               'web-' || lpad((hash(n * 10 + 1) % 20)::VARCHAR, 2, '0') AS host,
               ['GET', 'GET', 'GET', 'GET', 'POST', 'POST', 'PUT', 'DELETE']
                   [1 + (hash(n * 10 + 2) % 8)::INT] AS method,
               '/api/items/'
                   || floor(pow((hash(n * 10 + 3) % 10000) / 10000, 3) * 2000)::INT AS path,
               [200, 200, 200, 200, 200, 200, 200, 301, 304, 404, 500, 503]
                   [1 + (hash(n * 10 + 4) % 12)::INT] AS status,
               (200 + hash(n * 10 + 5) % 50000)::BIGINT AS bytes,
               round(exp((hash(n * 10 + 6) % 70000) / 10000), 1) AS latency_ms,
               '10.0.' || (hash(n * 10 + 7) % 200) || '.' || (hash(n * 10 + 8) % 250) AS client_ip,
               'agent/' || (hash(n * 10 + 9) % 40) AS user_agent
        FROM range({first}, {last}) AS numbers(n)"""


def write_hourly_files(folder: Path, days: int) -> None:
    """Write the files that are missing, with DuckDB's default Parquet layout."""
    folder.mkdir(parents=True, exist_ok=True)
    database = duckdb.connect()
    for hour in range(days * 24):
        start = START + timedelta(hours=hour)
        path = folder / f"{start:%Y-%m-%dT%H}.parquet"
        if not path.exists():
            # A row at the edge falls on either side of the hour, as its jitter decides.
            near = rows(hour * ROWS_PER_DAY // 24, (hour + 1) * ROWS_PER_DAY // 24 + 1)
            within = f"epoch_ms(ts) // 3600000 = {int(start.timestamp()) // 3600}"
            partial = path.with_suffix(".partial")
            database.sql(near).filter(within).write_parquet(str(partial), compression="zstd")
            partial.rename(path)


def logs(days: int = DAYS) -> Path:
    """The folder that holds this many days of the workload, written on first use."""
    write_hourly_files(folder := WORK / f"logs-{days}d", days)
    return folder


def scan(folder: Path) -> str:
    return f"read_parquet({literal(f'{folder}/*.parquet')})"


def write_sparse_files(folder: Path, minutes: int, minutes_per_file: int) -> None:
    """Ten rows a minute up to START, for histories whose cost lies in their windows or files."""
    sparse = rows(0, minutes * 10, per_day=14_400)
    earlier = f"SELECT * REPLACE (ts - to_minutes({minutes}) AS ts) FROM ({sparse})"
    table = duckdb.sql(earlier).to_arrow_table()
    for minute in range(0, minutes, minutes_per_file):
        part = table.slice(minute * 10, minutes_per_file * 10)
        pyarrow.parquet.write_table(part, folder / f"{minute:06}.parquet", compression="zstd")


def end(days: int = DAYS) -> datetime:
    return START + timedelta(days=days)
