"""Schedules and queries, each as the SQL that sqlsched gets and as the Python that judges it."""

import math
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from simulation.disk import Row

MINUTE, HOUR, DAY = 60, 3600, 86_400
POISON = "bad"


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Window(NamedTuple):
    scheduled: int
    start: int
    end: int


class Rhythm(NamedTuple):
    schedule: str
    step: int
    window: str | None = None
    reach: tuple[int, int] | None = None  # how long before its scheduled time it starts and ends

    @property
    def tiles(self):
        return self.reach is None or self.reach[0] - self.reach[1] == self.step


RHYTHMS = {
    "hourly": Rhythm("hourly", HOUR),
    "3 hours": Rhythm("3 hours", 3 * HOUR),
    "40 minutes": Rhythm("40 minutes", 40 * MINUTE),
    "daily": Rhythm("daily", DAY),
    "yesterday": Rhythm("USING CRON 0 4 * * *", DAY, "[@d-1d, @d)"),
    "lagging": Rhythm("hourly", HOUR, "[-3h, -2h)", (3 * HOUR, 2 * HOUR)),
    "overlapping": Rhythm("2 hours", 2 * HOUR, "[-5h, @s)", (5 * HOUR, 0)),
    "sampling": Rhythm("3 hours", 3 * HOUR, "[-90m, @s)", (90 * MINUTE, 0)),
}
STANDARD_OFFSETS = {"UTC": 0, "Europe/Berlin": HOUR, "Asia/Kolkata": 330 * MINUTE}


class Timetable(NamedTuple):
    rhythm: str = "hourly"
    zone: str = "UTC"
    start_at: int | None = None
    end_at: int | None = None

    @property
    def tiles(self):
        return RHYTHMS[self.rhythm].tiles

    def overlapping(self, start, end):
        """The windows that overlap [start, end), whatever START_AT and END_AT say."""
        days = range(int(start // DAY) - 1, int(end // DAY) + 3)
        found = (window for day in days for window in _windows_of_day(self, day))
        return [window for window in found if window.start < end and start < window.end]

    def admits(self, window):
        return (self.start_at or -math.inf) <= window.scheduled < (self.end_at or math.inf)


@lru_cache(4096)
def _windows_of_day(timetable, day):
    rhythm, zone = RHYTHMS[timetable.rhythm], ZoneInfo(timetable.zone)
    if rhythm.step < DAY:
        origin, step = timetable.start_at or -STANDARD_OFFSETS[timetable.zone], rhythm.step
        times = range(day * DAY + (origin - day * DAY) % step, (day + 1) * DAY, step)
        before, after = rhythm.reach or (step, 0)
        return [Window(each, each - before, each - after) for each in times]

    def local(days_back, clock):
        date = datetime.fromtimestamp(day * DAY, UTC).date() - timedelta(days_back)
        return int(datetime.combine(date, clock, zone).timestamp())

    if rhythm.window:
        return [Window(local(0, time(4)), local(1, time()), local(0, time()))]
    clock = (
        datetime.fromtimestamp(timetable.start_at, zone).time() if timetable.start_at else time()
    )
    return [Window(local(0, clock), local(1, clock), local(0, clock))]


def _sum(rows):
    values = [row.v for row in rows if row.v is not None]
    return sum(values) if values else None


def _by_key(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[row.k].append(row)
    return groups.items()


class Query(NamedTuple):
    sql: str
    answer: Callable  # from the window and its rows


_AGGREGATES = "sum(v) AS v, count(*) AS n"
QUERIES = {
    "total": Query(
        f"SELECT 'all' AS k, {_AGGREGATES} FROM log",
        lambda window, rows: [Row(window.start, "all", _sum(rows), len(rows))],
    ),
    "by key": Query(
        f"SELECT k, {_AGGREGATES} FROM log GROUP BY k",
        lambda window, rows: [Row(window.start, k, _sum(g), len(g)) for k, g in _by_key(rows)],
    ),
    "own time": Query(
        f"SELECT max(__time__) AS __time__, k, {_AGGREGATES} FROM log GROUP BY k",
        lambda _, rows: [Row(max(r.time for r in g), k, _sum(g), len(g)) for k, g in _by_key(rows)],
    ),
    "outside its window": Query(
        f"SELECT window_end() AS __time__, k, {_AGGREGATES} FROM log GROUP BY k",
        lambda window, rows: [Row(window.end, k, _sum(g), len(g)) for k, g in _by_key(rows)],
    ),
    # The last two suit only raw rows.
    "fragile": Query(
        f"""SELECT IF(k = '{POISON}', error('poisoned'), k) AS k, {_AGGREGATES}
            FROM log GROUP BY log.k""",
        lambda window, rows: [Row(window.start, k, _sum(g), len(g)) for k, g in _by_key(rows)],
    ),
    "new column": Query(
        f"SELECT 'all' AS k, {_AGGREGATES}, count(w) AS w FROM log",
        lambda window, rows: [
            Row(window.start, "all", _sum(rows), len(rows), sum(r.w is not None for r in rows))
        ],
    ),
}

# Each job's source and destination. Two write one store, and the longest chain has three links.
ROUTES = {"a": ("raw", "mid"), "b": ("raw", "mid"), "c": ("mid", "top"), "d": ("top", "peak")}
STORES = ("raw", "mid", "top", "peak")


class Spec(NamedTuple):
    """A job's definition."""

    timetable: Timetable = Timetable()
    query: str = "by key"
    delay: int = 0
    late_data: str = "repair"
    retries: int = 0

    def sql(self, name):
        timetable, (source, destination) = self.timetable, ROUTES[name]
        optional = {
            "WINDOW": RHYTHMS[timetable.rhythm].window,
            "START_AT": timetable.start_at and iso(timetable.start_at),
            "END_AT": timetable.end_at and iso(timetable.end_at),
        }
        return f"""
            CREATE OR ALTER JOB {name} SOURCE = {source} DESTINATION = {destination}
            SCHEDULE = '{RHYTHMS[timetable.rhythm].schedule}' TIMEZONE = '{timetable.zone}'
            DELAY = '{self.delay} seconds' LATE_DATA = '{self.late_data}'
            MAX_RETRIES = {self.retries}
            {" ".join(f"{key} = '{value}'" for key, value in optional.items() if value)}
            AS {QUERIES[self.query].sql}"""
