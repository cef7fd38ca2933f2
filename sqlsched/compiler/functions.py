"""What DuckDB's functions are."""

from stores.database import Database

# A macro such as geomean aggregates too, if its body calls an aggregate outside any subquery.
_AGGREGATES = r"""
    WITH functions AS MATERIALIZED (
        SELECT function_name AS name, function_type AS kind, macro_definition AS body
        FROM duckdb_functions()),
    aggregates AS (SELECT DISTINCT name FROM functions WHERE kind = 'aggregate')
    SELECT name FROM aggregates UNION
    SELECT name FROM functions WHERE kind = 'macro' AND body NOT LIKE '%SELECT%' AND list_has_any(
        regexp_extract_all(body, '(\w+)\(', 1), (SELECT list(name) FROM aggregates))"""
# Asking takes 40 ms, which most queries can be spared.
_USUAL_SCALARS = {
    *("date_trunc", "date_part", "time_bucket", "timezone", "round", "trunc", "floor", "lower"),
    *("getvariable", "list_value", "nullif", "make_timestamptz", "window_start", "window_end"),
    *("to_seconds", "to_minutes", "to_hours", "to_days"),
}
_aggregates: set[str] = set()


def is_aggregate(database: Database, name: str) -> bool:
    if name in _USUAL_SCALARS or not name.isidentifier():
        return False
    if not _aggregates:
        _aggregates.update([found for (found,) in database.run(_AGGREGATES)])
    return name in _aggregates
