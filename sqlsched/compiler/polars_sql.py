"""A job's SQL for Polars, which cannot read DuckDB's rendering: the text is edited in place."""

from sqlsched.compiler import tree
from sqlsched.compiler.dates import WINDOW_FUNCTIONS
from sqlsched.compiler.tree import Node, column_name, function_name
from stores.columns import TIME

BOUNDS = "__window"  # a table of one row, with a column for each window function
_READINGS = {name: name for name in WINDOW_FUNCTIONS} | {
    "now": "scheduled_time",
    "current_timestamp": "scheduled_time",
    "current_date": "CAST(scheduled_time AS DATE)",
}


def for_polars(sql: str, root: Node) -> str:
    edits: list[tuple[Node, str]] = []
    for node in tree.walk(root):
        name = function_name(node) or column_name(node)
        if name in _READINGS and (function_name(node) or name.startswith("current_")):
            edits.append((node, f"(SELECT {_READINGS[name]} FROM {BOUNDS})"))
    for select in tree.selects(root):
        aliases = [item["alias"].lower() for item in select["select_list"]]
        keys = [key for key in select["group_expressions"] if column_name(key) == TIME]
        edits += [(key, str(aliases.index(TIME) + 1)) for key in keys if TIME in aliases]
    text = sql.encode()
    for node, replacement in sorted(edits, key=lambda edit: -edit[0]["query_location"]):
        start = node["query_location"]
        text = text[:start] + replacement.encode() + text[start + node["query_location_length"] :]
    return text.decode()
