"""Ways to cut time into buckets, and whether one's buckets lie whole inside another's."""

from dataclasses import dataclass
from functools import cache
from zoneinfo import ZoneInfo

from sqlsched.timing.durations import DAY, SECONDS, WEEK
from sqlsched.timing.moments import utc_offset

# Offsets are compared from the year 2000 to 2040.
_SEASONS = range(946_857_600, 2_208_988_800, 61 * DAY)
_SCHEDULE_ORIGIN = 1_704_067_200  # 1 January 2024


@dataclass(frozen=True)
class Grain:
    """Every `count` elapsed seconds ('s'), or local days ('d') or months ('mon').

    Days count from a Monday, and months from a January.
    """

    count: int
    unit: str
    zone: ZoneInfo

    @classmethod
    def of(cls, count: int, unit: str, zone: ZoneInfo) -> "Grain":
        if unit in ("mon", "y"):
            return cls(count * (12 if unit == "y" else 1), "mon", zone)
        seconds = count * SECONDS[unit]
        if unit in ("d", "w") or (seconds % DAY == 0 and len(_offsets(zone)) == 1):
            return cls(seconds // DAY, "d", zone)
        return cls(seconds, "s", zone)

    @property
    def is_regular(self) -> bool:
        """Whether its buckets are the same wherever counting starts."""
        cycle = {"s": DAY, "d": WEEK // DAY, "mon": 12}[self.unit]
        return self.count > 0 and cycle % self.count == 0

    def nests_in(self, other: "Grain") -> bool:
        """For a regular grain: whether no bucket of it straddles two of the other's."""
        if self.unit == "s":
            width = other.count if other.unit == "s" else DAY
            own = utc_offset(_SCHEDULE_ORIGIN, self.zone)
            shifts = (offset - own for offset in _offsets(other.zone))
            return not any(length % self.count for length in (width, *shifts))
        offsets = _offsets(self.zone) | _offsets(other.zone)
        if other.unit == "s" or (self.zone.key != other.zone.key and len(offsets) > 1):
            return False
        if self.unit == other.unit:
            return other.count % self.count == 0
        return (self.count, self.unit) == (1, "d")


@cache
def _offsets(zone: ZoneInfo) -> frozenset[int]:
    return frozenset(utc_offset(time, zone) for time in _SEASONS)
