"""A task graph: raw logs to an hourly aggregate to a report, with a fallback and a finalizer."""

import tempfile

import sqlsched

GRAPH = """
    CREATE TABLE reports (region VARCHAR, hour TIMESTAMPTZ, requests BIGINT, mean_ms DOUBLE);
    CREATE TABLE notes (hour TIMESTAMPTZ, note VARCHAR);

    CREATE TASK hosts SOURCE = access DESTINATION = hosts_1h
      AS SELECT host, count(*) AS requests, sum(ms::INTEGER) AS ms FROM log GROUP BY host;

    CREATE TASK report AFTER hosts AS BEGIN
      LET region VARCHAR := SYSTEM$GET_TASK_GRAPH_CONFIG('region');
      INSERT INTO reports
        SELECT :region, window_start(), sum(requests), sum(ms) / sum(requests) FROM hosts_1h;
      CALL SYSTEM$SET_RETURN_VALUE('reported for ' || :region);
    END;

    CREATE TASK fallback AFTER hosts WHEN SYSTEM$PREDECESSORS_STATE('ALL_FAILED')
      AS INSERT INTO notes VALUES (window_start(), 'hosts failed');

    CREATE TASK wrap_up AS INSERT INTO notes
      VALUES (window_start(), coalesce(SYSTEM$GET_PREDECESSOR_RETURN_VALUE('report'), 'no report'));

    CREATE TASK GRAPH hourly
      SCHEDULE = 'hourly'  WINDOW = '[@h-1h, @h)'
      ROOTS = (hosts)  FINALIZER = wrap_up  CONFIG = '{"region": "north"}';
    ALTER TASK GRAPH hourly COMMIT"""

with tempfile.TemporaryDirectory() as home, sqlsched.connect(home) as workspace:
    workspace.sql("""
        CREATE LOGSTORE access;
        INSERT INTO access
        SELECT TIMESTAMPTZ '2026-03-01' + to_minutes(n) AS __time__, 'web-' || n % 3 AS host,
               IF(n = 170, 'timeout', (20 + n % 7)::VARCHAR) AS ms
        FROM range(180) AS minutes(n)""")
    workspace.sql(GRAPH)

    # One bad value fails the last hour. The fallback and the finalizer still run.
    report = workspace.backfill("hourly")
    print(workspace.draw("hourly"), end="\n\n")
    assert (report.succeeded, report.failed) == (2, 1)

    # Removing the row counts as late data, so that hour alone runs again. The fallback is
    # skipped this time, and its note goes.
    workspace.sql("DELETE FROM access WHERE ms = 'timeout'")
    assert workspace.backfill("hourly").succeeded == 1
    print(workspace.draw("hourly"), end="\n\n")
    print(workspace.sql("FROM reports ORDER BY hour"))
    assert workspace.sql("SELECT sum(requests) AS n FROM reports").rows() == [{"n": 179}]
    assert workspace.sql("SELECT DISTINCT note FROM notes").rows() == [
        {"note": "reported for north"}
    ]
