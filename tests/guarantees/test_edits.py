"""No row is missed across an edit of a job's windows."""

import pytest
from support import insert, rows, utc, value

import sqlsched

COUNT = "AS SELECT count(*) AS n FROM log"


@pytest.fixture(autouse=True)
def events(workspace):
    workspace.sql("CREATE LOGSTORE events")


def test_a_late_row_from_before_the_job_counts_after_its_windows_move(workspace, clock):
    workspace.sql(f"CREATE JOB j SOURCE = events SCHEDULE = 'hourly' {COUNT}")
    clock.set("2026-03-10 05:00")
    workspace.run()
    workspace.sql("ALTER JOB j SET WINDOW = '[-3h, -2h)'")
    insert(workspace, "events", "2026-03-09 23:30")
    workspace.run()
    assert rows(workspace, "FROM j WHERE n > 0") == [(utc("2026-03-09 23:00"), 1)]


def test_rows_between_old_windows_count_once_the_windows_tile(workspace, clock):
    workspace.sql(f"CREATE JOB j SOURCE = events SCHEDULE = 'hourly' WINDOW = '[-30m, @m)' {COUNT}")
    times = "2026-03-09 10:10", "2026-03-09 10:40", "2026-03-10 01:10", "2026-03-10 01:40"
    insert(workspace, "events", *times)
    clock.set("2026-03-10 05:00")
    workspace.run()
    assert value(workspace, "SELECT sum(n) FROM j") == 2
    workspace.sql("ALTER JOB j UNSET WINDOW")
    assert workspace.run().succeeded == 2  # and no empty gap is filled
    assert value(workspace, "SELECT sum(n) FROM j") == 4


def test_skip_looks_only_at_its_range_and_refuses_a_huge_one(workspace):
    workspace.sql(
        f"CREATE JOB j SOURCE = events SCHEDULE = '1 second' START_AT = '2000-01-01' {COUNT}"
    )
    assert workspace.skip("j", "2026-03-01 00:00", "2026-03-01 00:01") == 60
    with pytest.raises(sqlsched.Error, match="shorter range"):
        workspace.skip("j", "2000-01-01", "2026-03-01")
