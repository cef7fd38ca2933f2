"""Real processes side by side, some of them killed with SIGKILL."""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter

from support import at, instances, rows, value

import sqlsched

KILLS = int(os.environ.get("SQLSCHED_TEST_KILLS", 12))
START = at("2025-03-01")
# Repeats one kind of work. It says when it is warm, so that kills strike work and not imports.
WORKER = """
import sys, sqlsched
workspace, role, log = sqlsched.connect(sys.argv[1]), sys.argv[2], sys.argv[3]
while True:
    if role == "ingest":
        errors = workspace.ingest("events", log).errors
    elif role == "run":
        errors = workspace.run().errors
    else:
        errors = workspace.backfill("minutes", rerun=True).errors
    assert not errors, errors
    print(flush=True)
"""


def test_killing_ingest_run_and_backfill_again_and_again_loses_and_doubles_nothing(cli, tmp_path):
    chance, log, expected = random.Random(4), tmp_path / "events.json", Counter()
    workspace = sqlsched.connect(cli.home)
    past = "END_AT = '2025-03-02'"
    workspace.sql(f"""
        CREATE LOGSTORE events (n BIGINT);
        CREATE JOB minutes SCHEDULE = '1 minute' {past} AS SELECT sum(n) AS n FROM events;
        CREATE JOB hours SCHEDULE = 'hourly' {past} AS SELECT sum(n) AS n FROM minutes""")
    (cli.home / "sqlsched.toml").write_text("threads = 1\nretired_file_grace = '0 seconds'")

    def append():
        with log.open("a") as stream:
            for _ in range(10):
                second, n = START + chance.randrange(3 * 3600), chance.randrange(1, 100)
                stream.write(json.dumps({"time": second, "n": n}) + "\n")
                expected[second // 60 * 60] += n

    def start(role):
        command = [sys.executable, "-c", WORKER, cli.home, role, log]
        return subprocess.Popen(command, stdout=subprocess.PIPE)

    def read():
        """One snapshot never shows a window twice, nor more than its source has."""
        [(windows, distinct, aggregated, raw)] = rows(
            workspace,
            """
            SELECT count(*), count(DISTINCT __time__), coalesce(sum(n), 0),
                   (SELECT coalesce(sum(n), 0) FROM events) FROM minutes""",
        )
        assert windows == distinct and aggregated <= raw <= expected.total()

    append()
    workers = {role: start(role) for role in ("ingest", "run", "backfill")}
    try:
        for kill in range(KILLS):
            role = list(workers)[kill % len(workers)]
            assert workers[role].stdout.readline()
            append()
            read()
            append()
            time.sleep(chance.random() * 0.15)
            workers[role].kill()
            assert workers[role].wait() == -9
            workers[role].stdout.close()
            workers[role] = start(role)
    finally:
        for worker in workers.values():
            worker.kill()
            worker.communicate()
    cli("ingest", "events", log)
    workspace.retry("minutes")  # should three kills have struck one window
    workspace.retry("hours")
    cli("run")
    totals = "SELECT epoch(__time__)::BIGINT, n FROM {} ORDER BY 1"
    assert rows(workspace, totals.format("minutes")) == sorted(expected.items())
    hours = [START + 3600 * hour for hour in range(3)]
    by_hour = [sum(n for t, n in expected.items() if hour <= t < hour + 3600) for hour in hours]
    assert rows(workspace, totals.format("hours")) == list(zip(hours, by_hour, strict=True))
    assert cli("check").stdout == "ok\n"
    live = [path for store in ("events", "minutes", "hours") for path in workspace.files(store)]
    assert sorted(map(str, cli.home.glob("data/*/*"))) == sorted(live)
    workspace.close()


def test_counts_hold_while_another_process_compacts_a_day_of_small_files(workspace, cli):
    cli.home.mkdir()
    (cli.home / "sqlsched.toml").write_text("threads = 1\nretired_file_grace = '0 seconds'")
    workspace.sql("""CREATE LOGSTORE events (n BIGINT);
        CREATE JOB j SCHEDULE = 'hourly' END_AT = '2026-03-03' AS SELECT count(*) n FROM events""")
    for minute in range(1440):
        second = at("2026-03-01") + 60 * minute
        workspace.sql(
            f"INSERT INTO events SELECT to_timestamp({second} + i), 1 FROM range(10) t(i)"
        )
    workspace.backfill("j")
    assert len(workspace.files("events")) == 1440
    compacting, counts = cli.start("run"), []
    while compacting.poll() is None:
        counts.append(value(workspace, "SELECT sum(n) FROM events"))
    assert compacting.returncode == 0, compacting.communicate()
    assert set(counts) == {14_400} == {value(workspace, "SELECT sum(n) FROM events")}
    assert len(workspace.files("events")) == 1
    assert workspace.run().succeeded == 0
    assert instances(workspace, "j", "attempts") == [1] * 24
    cli("run")
    assert len(list(cli.home.glob("data/*/*"))) == 2
