"""Backfill history: a job that starts today also computes the week before."""

import tempfile
from datetime import UTC, datetime, timedelta

import sqlsched

today = datetime.now(UTC).date()
week_ago = today - timedelta(days=7)

with tempfile.TemporaryDirectory() as home, sqlsched.connect(home) as workspace:
    # A made-up request for every second of last week.
    workspace.sql(
        """CREATE LOGSTORE access;
           INSERT INTO access
           SELECT $start::TIMESTAMPTZ + to_seconds(n) AS __time__,
                  IF(n % 50 = 0, 500, 200) AS status
           FROM range(7 * 86400) AS seconds(n)""",
        {"start": week_ago},
    )
    # Without START_AT, `run` would compute the history unasked.
    workspace.sql("""
        CREATE JOB errors_5m SOURCE = access SCHEDULE = '5 minutes' START_AT = 'now'
        AS SELECT count(*) AS hits, count_if(status >= 500) AS errors FROM log""")

    planned = workspace.backfill("errors_5m", week_ago, today, dry_run=True).planned
    print(f"{len(planned)} windows to compute; fused: {workspace.explain('errors_5m')['fused'][0]}")
    print(workspace.backfill("errors_5m", week_ago, today, newest_first=True))
    print("and again:", workspace.backfill("errors_5m", week_ago, today))

    [totals] = workspace.sql(
        "SELECT sum(hits) AS hits, sum(errors) AS errors FROM errors_5m"
    ).rows()
    print(totals)
    assert totals == {"hits": 7 * 86400, "errors": 7 * 86400 // 50}
