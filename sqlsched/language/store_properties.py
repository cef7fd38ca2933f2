"""The properties of logstores and tables."""

import codecs

from sqlsched.language.properties import (
    COMMON,
    Property,
    PropertyTable,
    choice,
    positive_duration,
    zone,
)
from stores.errors import Error

FORMATS = ("json", "csv", "parquet", "combined", "logfmt", "syslog", "w3c", "alb", "regex")
_FORMAT_ALIASES = {"ndjson": "json", "jsonl": "json", "tsv": "csv", "common": "combined"}


def retention(text: str) -> str | None:
    return None if text.lower() == "forever" else positive_duration(text)


def log_format(text: str) -> str:
    """A format's name, or an nginx `log_format` string."""
    return text if "$" in text else choice(*FORMATS)(_FORMAT_ALIASES.get(text.lower(), text))


def encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise Error(f"unknown encoding '{text}'; give one such as cp1252 or utf-16") from None
    return codecs.lookup(text).name.removesuffix("-sig")


def separator(text: str) -> str:
    mark = "\t" if text.lower() in ("tab", "\\t") else text
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise Error("a separator is one ASCII character, or 'tab'")
    return mark


_INGEST: PropertyTable = {
    "FORMAT": Property(log_format),
    "PATTERN": Property(),
    "ENCODING": Property(encoding, "utf-8"),
    "SEPARATOR": Property(separator),
    "DECIMAL_MARK": Property(choice(".", ",")),
    "TRANSFORM": Property(),
}

LOGSTORE: PropertyTable = {
    "RETENTION": Property(retention),
    "TIME_COLUMN": Property(),
    "TIME_FORMAT": Property(),
    "TIMEZONE": Property(zone, "UTC"),
    "LOCATION": Property(is_path=True),
    "INGEST_FROM": Property(is_path=True),
    "INGEST_EVERY": Property(positive_duration, "10 seconds"),
    **_INGEST,
    **COMMON,
}

TABLE: PropertyTable = {**_INGEST, **COMMON}
