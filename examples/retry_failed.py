"""Retry failed instances: one bad value fails one window, and the rest succeed."""

import tempfile

import sqlsched

JOB = """
    CREATE OR ALTER JOB latency SOURCE = requests SCHEDULE = 'hourly' MAX_RETRIES = 1
    AS SELECT count(*) AS requests, avg({cast}(ms AS INTEGER)) AS mean_ms FROM log"""

with tempfile.TemporaryDirectory() as home, sqlsched.connect(home) as workspace:
    workspace.sql("""
        CREATE LOGSTORE requests;
        INSERT INTO requests
        SELECT TIMESTAMPTZ '2026-03-01' + to_minutes(n) AS __time__,
               IF(n = 800, 'timeout', (20 + n % 7)::VARCHAR) AS ms
        FROM range(1440) AS minutes(n)""")
    workspace.sql(JOB.format(cast="CAST"))
    report = workspace.backfill("latency")
    print(report)
    assert (report.succeeded, report.failed) == (23, 1)

    # A retry uses the job's current SQL, and runs only what failed.
    workspace.sql(JOB.format(cast="TRY_CAST"))
    print(workspace.retry("latency"))
    assert workspace.sql("SELECT sum(requests) AS n FROM latency").rows() == [{"n": 1440}]
