"""The range of event time that a query can read from each store, so that other files stay shut."""

from sqlsched.compiler import tree
from sqlsched.compiler.fusability import VOLATILE
from sqlsched.compiler.tree import Node
from stores.columns import TIME
from stores.database import Database
from stores.errors import QueryError
from stores.spans import ALL_TIME, Span, Spans

_LOWER = {"COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO", "COMPARE_EQUAL"}
_UPPER = {"COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO", "COMPARE_EQUAL"}
_CONSTANT_CLASSES = {None, "CONSTANT", "FUNCTION", "CAST", "TYPE"}


def time_ranges(database: Database, root: Node) -> dict[str, Spans]:
    """By relation. One that is read anywhere without a bound on its time is left out."""
    filters = {id(select["from_table"]): select["where_clause"] for select in tree.selects(root)}
    spans: dict[str, list[Span]] = {}
    for table in tree.walk(root):
        if table.get("type") == "BASE_TABLE":
            plain = not (table["column_name_alias"] or table["sample"])
            span = filter_span(database, filters.get(id(table)) if plain else None, table["alias"])
            spans.setdefault(table["table_name"], []).append(span)
    return {name: Spans(found) for name, found in spans.items() if ALL_TIME not in found}


def filter_span(database: Database, condition: Node | None, alias: str) -> Span:
    """Whole seconds that include every row of the aliased table that can meet the condition."""

    def is_time(node: Node) -> bool:
        return [name.lower() for name in node.get("column_names", [])] in (
            [TIME],
            [alias.lower(), TIME],
        )

    lower: list[Node] = []
    upper: list[Node] = []
    for term in conjuncts(condition):
        if term["type"] == "COMPARE_BETWEEN" and is_time(term["input"]):
            lower, upper = [*lower, term["lower"]], [*upper, term["upper"]]
        elif term["class"] == "COMPARISON":
            for time, bound, below, above in (
                (term["left"], term["right"], _LOWER, _UPPER),
                (term["right"], term["left"], _UPPER, _LOWER),
            ):
                lower += [bound] if is_time(time) and term["type"] in below else []
                upper += [bound] if is_time(time) and term["type"] in above else []
    starts = [second for bound in lower if (second := _second(database, bound)) is not None]
    ends = [second + 1 for bound in upper if (second := _second(database, bound)) is not None]
    return Span(max([ALL_TIME.start, *starts]), min([ALL_TIME.end, *ends]))


def conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [term for child in condition["children"] for term in conjuncts(child)]
    return [condition] if condition else []


def _second(database: Database, bound: Node) -> int | None:
    for node in tree.walk(bound):
        if node.get("class") not in _CONSTANT_CLASSES or tree.function_name(node) in VOLATILE:
            return None
    value = tree.render_expression(database, bound)
    try:
        [(micros,)] = database.run(f"SELECT epoch_us(CAST({value} AS TIMESTAMPTZ))")
    except QueryError:
        return None
    return None if micros is None else int(micros // 1_000_000)
