"""Whether many windows can run as one query and still give each window's own answer."""

from sqlsched.compiler import tree
from sqlsched.compiler.tree import Node, function_name

VOLATILE = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "stats", "vector_type"}
VOLATILE |= {"sleep_ms", "txid_current", "current_query_id", "current_transaction_id"}
VOLATILE |= {"current_connection_id"}
# Fused, a window's rows may come in another order.
_ORDERED_AGGREGATES = {
    *("first", "last", "arbitrary", "any_value", "list", "array_agg", "mode"),
    *("string_agg", "group_concat", "listagg", "json_group_array", "json_group_object"),
    *("approx_quantile", "reservoir_quantile", "approx_top_k"),
}
_PLAIN_ONLY = {
    "RECURSIVE_CTE_NODE": "it has a recursive WITH",
    "PIVOT": "it has a PIVOT or UNPIVOT",
    "SHOW_REF": "it describes a query",
}


def obstacle(root: Node) -> str | None:
    """Why the query must run one window at a time, if it must."""
    return next(filter(None, map(_obstacle, tree.walk(root))), None)


def _obstacle(node: Node) -> str | None:
    name = function_name(node)
    if name in VOLATILE:
        return f"{name}() gives another value each time"
    if node.get("sample"):
        return "it takes a sample"
    if node.get("ref_type") == "POSITIONAL":
        return "it has a POSITIONAL JOIN"
    if node.get("class") == "WINDOW":
        by_position = node["type"] != "WINDOW_AGGREGATE" or name in _ORDERED_AGGREGATES
        if (by_position or "ROWS" in node["start"] + node["end"]) and not node["orders"]:
            return f"{name}() OVER has no ORDER BY, so it depends on the order of rows"
    elif name in _ORDERED_AGGREGATES and not node["order_bys"]["orders"]:
        return f"{name}() has no ORDER BY, so it depends on the order of rows"
    return _modifier_obstacle(node.get("modifiers", [])) or _PLAIN_ONLY.get(str(node.get("type")))


def _modifier_obstacle(modifiers: list[Node]) -> str | None:
    ordered = any(each["type"] == "ORDER_MODIFIER" for each in modifiers)
    for modifier in modifiers:
        if modifier["type"] == "LIMIT_MODIFIER" and modifier["limit_type"] != "ROW_COUNT":
            return "it has a LIMIT in percent"
        picks = modifier["type"] == "LIMIT_MODIFIER" or modifier.get("distinct_on_targets")
        if picks and not ordered:
            return "it has a LIMIT or DISTINCT ON with no ORDER BY"
    return None
