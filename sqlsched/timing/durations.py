"""Lengths of time, as users type and read them."""

import re

from stores.errors import Error

MICROS = 1_000_000  # in a second
MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 604_800
MAX_DURATION = 100 * 366 * DAY

_SPELLINGS = {
    "s": "s sec secs second seconds",
    "m": "m min mins minute minutes",
    "h": "h hr hrs hour hours",
    "d": "d day days",
    "w": "w week weeks",
    "mon": "mon month months",
    "y": "y year years",
}
UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()}
# Where months and years are mere lengths, as in a retention, they are the longest there are.
SECONDS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": WEEK, "mon": 31 * DAY, "y": 366 * DAY}

_TERM = r"\s*(\d{1,12})\s*([a-z]+)\s*"


def parse_terms(text: str) -> list[tuple[int, str]]:
    """The counts and units of a text such as '1 hour 30 minutes'."""
    terms = re.findall(_TERM, text.lower()) if re.fullmatch(f"({_TERM})+", text.lower()) else []
    if not terms or any(unit not in UNITS for _, unit in terms):
        raise Error(f"'{text}' is not a length of time; write one like '30 seconds' or '15 days'")
    return [(int(count), UNITS[unit]) for count, unit in terms]


def parse_duration(text: str) -> int:
    seconds = sum(count * SECONDS[unit] for count, unit in parse_terms(text))
    if seconds > MAX_DURATION:
        raise Error(f"'{text}' is longer than the limit of 100 years")
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, such as '3d 4h'."""
    left = int(seconds)
    parts: list[tuple[int, str]] = []
    for unit in "dhms":
        count, left = divmod(left, SECONDS[unit])
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"
