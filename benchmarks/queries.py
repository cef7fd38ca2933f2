"""Five queries, each as a job's SQL for one window and as an expert would bucket it by hand."""

from dataclasses import dataclass

TOTALS = "count(*) AS hits, sum(bytes)::BIGINT AS bytes, avg(latency_ms) AS latency_ms"


@dataclass(frozen=True)
class Shape:
    job: str
    bucketed: str  # reads `log`, whose column `bucket` numbers the stretches of `seconds`
    seconds: int = 300

    def by_hand(self, source: str, time: str = "ts") -> str:
        """One query for all windows. It groups by an integer, and makes that a time last."""
        micros = self.seconds * 1_000_000
        return f"""
            WITH log AS (SELECT *, epoch_us({time}) // {micros} AS bucket FROM {source})
            SELECT to_timestamp(bucket * {self.seconds}) AS __time__, * EXCLUDE (bucket)
            FROM ({self.bucketed})"""


BASE = Shape(
    f"SELECT host, status, {TOTALS} FROM log GROUP BY ALL",
    f"SELECT bucket, host, status, {TOTALS} FROM log GROUP BY ALL",
)
SHAPES = {
    "base": BASE,
    "top-N": Shape(
        "SELECT path, count(*) AS hits FROM log GROUP BY path ORDER BY hits DESC, path LIMIT 10",
        """SELECT bucket, path, count(*) AS hits FROM log GROUP BY bucket, path
           QUALIFY row_number() OVER (PARTITION BY bucket ORDER BY hits DESC, path) <= 10""",
    ),
    "percentile": Shape(
        "SELECT host, quantile_cont(latency_ms, 0.99) AS p99 FROM log GROUP BY ALL",
        "SELECT bucket, host, quantile_cont(latency_ms, 0.99) AS p99 FROM log GROUP BY ALL",
    ),
    "share-of-total": Shape(
        "SELECT host, sum(bytes) / sum(sum(bytes)) OVER () AS share FROM log GROUP BY host",
        # Without MATERIALIZED, DuckDB scans the rows twice.
        """WITH sums AS MATERIALIZED (SELECT bucket, host, sum(bytes) AS n FROM log GROUP BY ALL)
           SELECT bucket, host, n / sum(n) OVER (PARTITION BY bucket) AS share FROM sums""",
    ),
    "by-minute": Shape(
        f"""SELECT date_trunc('minute', __time__) AS __time__, host, status, {TOTALS}
            FROM log GROUP BY ALL""",
        BASE.bucketed,
        seconds=60,
    ),
}
