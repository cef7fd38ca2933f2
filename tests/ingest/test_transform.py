import pyarrow as pa
import pytest
from pyarrow import parquet
from support import rows, utc, value

from sqlsched import Error

SECRET = "ann@example.com"


def define(workspace, transform):
    workspace.sql(f"CREATE LOGSTORE s TRANSFORM = $${transform}$$")


def test_it_masks_derives_and_filters(workspace, load):
    define(workspace, "SELECT * REPLACE (len(email) AS email), n * 2 AS m FROM log WHERE n > 1")
    report = load([{"email": SECRET, "n": n} for n in (1, 2, 2)])
    assert (report.rows, report.filtered) == (2, 1)
    found = rows(workspace, "SELECT * EXCLUDE (__source__) FROM s")
    assert found == [(utc("2025-06-01 12:00"), 15, 2, 4)] * 2


@pytest.mark.parametrize(
    "transform",
    [
        "SELECT * REPLACE (md5(email::TEXT) AS email, 1 AS who) FROM log",
        "SELECT * EXCLUDE (email, who) FROM log",
        "SELECT *, NULL AS email, who.id AS who FROM log",
        "SELECT n FROM log",
        "SELECT COLUMNS('^n$') FROM log",
        "SELECT * FROM (SELECT n FROM log)",
        "SELECT * EXCLUDE (who) REPLACE (email::TEXT::INT AS email) FROM log",
    ],
)
def test_a_masked_value_is_nowhere_in_the_workspace(workspace, load, transform):
    define(workspace, transform)
    reports = [load([{"n": 1}]), load([{"n": 1, "email": 5, "who": {"id": 1}}])]
    records = [{"email": SECRET}, {"Email": SECRET}, {"email": [SECRET]}, {"who": SECRET}]
    records += [{"who": {"id": 2, "mail": SECRET}}, {"email": SECRET, "ts": "soon"}]
    reports.append(load([{"n": 1}, *records]))
    broken = f'{{"email": "{SECRET}\n{{"ts": 1748779200, "email": 1, "email": "{SECRET}"}}\n'
    reports.append(load(broken))
    reports.append(load(f'{{"email": "{SECRET}\n', fails=True))
    reports.append(load(f"{SECRET},1\nb,2\n", fails=True))
    assert sum(each.rows + each.rejects for each in reports) == 11
    assert SECRET not in repr(reports)
    for path in workspace.path.rglob("*.*"):
        if path.suffix == ".parquet":
            assert SECRET not in str(parquet.read_table(path).to_pylist())
        elif path.is_file():
            assert SECRET.encode() not in path.read_bytes(), path


def test_misfits_of_other_columns_are_kept(workspace, load):
    define(workspace, "SELECT * EXCLUDE (email) FROM log")
    load([{"n": 1, "email": 1}])
    report = load([{"n": "many", "email": SECRET}])
    assert (report.misfits, report.withheld) == (1, 1)
    assert value(workspace, "SELECT max(__extra__) FROM s") == '{"n":"many"}'


def test_it_may_give_the_time(workspace, load):
    define(workspace, "SELECT day || ' ' || hour || ':00' AS __time__, n FROM log")
    load("day,hour,n\n2025-06-01,12,1\n")
    assert value(workspace, "SELECT __time__ FROM s") == utc("2025-06-01 12:00")


def test_a_record_on_which_it_fails_is_a_reject(workspace, load):
    define(workspace, "SELECT a::INT AS a FROM log")
    assert load([{"a": "1"}, {"a": "x"}, {"a": "3"}]).rows == 2
    assert value(workspace, "SELECT line FROM system.rejects") == 2


def test_it_applies_to_frames_and_cannot_be_bypassed(workspace, load):
    define(workspace, "SELECT upper(a) AS a, uuid()::TEXT AS id FROM log")
    workspace.ingest("s", pa.table({"ts": [1748779200] * 2, "a": ["x"] * 2}))
    assert rows(workspace, "SELECT a, count(DISTINCT id) FROM s GROUP BY a") == [("X", 2)]
    with pytest.raises(Error, match="bypass"):
        load([{"a": "y"}], transform="FROM log")
