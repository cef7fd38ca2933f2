"""The reference workload: access-log rows in hourly zstd Parquet files, the same on every run."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb

START = datetime(2026, 3, 1, tzinfo=UTC)
ROWS_PER_DAY = 10_000_000


def rows(first: int, last: int) -> str:
    """SQL for rows `first` to `last` (excluded), in time order, stamped to the ms."""
    step_us = 86_400_000_000 // ROWS_PER_DAY
    return f"""
        SELECT make_timestamptz(({int(START.timestamp()) * 1_000_000} + n * {step_us}
                   + (hash(n * 10) % {step_us})::BIGINT) // 1000 * 1000) AS ts,
               'web-' || lpad((hash(n * 10 + 1) % 20)::VARCHAR, 2, '0') AS host,
               ['GET', 'GET', 'GET', 'GET', 'POST', 'POST', 'PUT', 'DELETE']
                   [1 + (hash(n * 10 + 2) % 8)::INT] AS method,
               '/api/items/' || floor(pow((hash(n * 10 + 3) % 10000) / 10000, 3) * 2000)::INT AS path,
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
        path = folder / f"{START + timedelta(hours=hour):%Y-%m-%dT%H}.parquet"
        if not path.exists():
            first, last = (-(-h * ROWS_PER_DAY // 24) for h in (hour, hour + 1))
            partial = path.with_suffix(".partial")
            database.sql(rows(first, last)).write_parquet(str(partial), compression="zstd")
            partial.rename(path)
