"""The properties of logstores and tables."""

from sqlsched.language.properties import COMMON, Property, PropertyTable, positive_duration, zone


def retention(text: str) -> str | None:
    return None if text.lower() == "forever" else positive_duration(text)


_INGEST: PropertyTable = {
    "FORMAT": Property(),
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
