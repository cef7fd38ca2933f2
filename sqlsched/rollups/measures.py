"""What a rollup's SELECT asks to keep: dimensions, states and a filter."""

from collections.abc import Iterator
from typing import Any

from sqlsched.algebra import buckets, calls
from sqlsched.algebra.states import ROWS, State
from sqlsched.algebra.summaries import Summary
from sqlsched.compiler import ranges, tree
from sqlsched.compiler.tree import Node, refusal
from sqlsched.timing.moments import parse_zone
from stores.columns import TIME, find
from stores.database import Database
from stores.errors import BindError

_FORM = "SELECT dimensions, aggregates FROM log [WHERE ...] GROUP BY ALL"


def summary_of(database: Database, select: Node) -> Summary:
    _check_form(select)
    table = select["from_table"]["alias"] or select["from_table"]["table_name"]
    dimensions: dict[str, str] = {}
    states: dict[State, None] = {ROWS: None}
    for item in select["select_list"]:
        found = [calls.call_of(node) for node in _aggregates(database, item)]
        for call in found:
            states |= dict.fromkeys(call.states(database, table))
            for constant in call.constants:
                calls.fractions(database, constant)
        if not found:
            name = _dimension_name(database, item, table)
            if find(dimensions, name) or name.startswith("__"):
                raise refusal(item, f"the name {name} is taken; give the dimension another with AS")
            dimensions[name] = calls.text(database, item, table)
    grouped = len(select["group_expressions"])
    if len(select["group_sets"]) > 1 or grouped not in (0, len(dimensions)):
        raise BindError("a rollup groups by the dimensions that it selects; write GROUP BY ALL")
    filters = ranges.conjuncts(select["where_clause"])
    conditions = [f"({calls.text(database, each, table)})" for each in filters]
    return Summary(dimensions, list(states), conditions)


def _check_form(select: Node) -> None:
    extras = ("having", "qualify", "modifiers", "sample")
    table = select.get("from_table", {})
    if (
        table.get("type") != "BASE_TABLE"
        or any(select[key] for key in extras)
        or (table["sample"] or table["column_name_alias"] or select["cte_map"]["map"])
    ):
        raise BindError(f"a rollup's query has the form {_FORM}; put the rest in queries on it")
    if part := calls.unsteady_part(select, buckets_allowed=True):
        raise refusal(part, "a rollup's expressions must depend on nothing but one row's columns")


def _aggregates(database: Database, item: Any) -> Iterator[Node]:
    return (node for node in tree.walk(item) if calls.is_call(database, node))


def _dimension_name(database: Database, item: Node, table: str) -> str:
    def is_time(node: Node) -> bool:
        return calls.path(node, table) == [TIME]

    if is_time(item) or buckets.grain_of(database, item, is_time, parse_zone("UTC")):
        raise refusal(item, "TIERS say how time is bucketed; leave it out of the SELECT")
    if calls.is_reference(item):
        return str(item["alias"] or item["column_names"][-1])
    return str(item["alias"] or calls.text(database, item, table))
