"""A store's TRANSFORM: a row-wise SELECT over `log`."""

from sqlsched.compiler import tree
from sqlsched.compiler.functions import is_aggregate
from sqlsched.compiler.names import LOG, Scope, store_relation
from sqlsched.compiler.queries import prepare, with_relations
from stores.database import Database
from stores.errors import BindError
from stores.store import Store

_ROWS = Store(0, LOG, LOG, True, {}, (), 0, 0)


def compile_transform(database: Database, text: str, rows_sql: str) -> str:
    """SQL that applies the transform to the rows of `rows_sql`."""
    root = tree.parse(database, text)
    _require_row_wise(database, root)
    prepare(database, root, Scope({LOG: _ROWS}))
    return with_relations({store_relation(_ROWS): rows_sql}, tree.render(database, root))


def _require_row_wise(database: Database, root: tree.Node) -> None:
    """Rows arrive in batches of no set size, so nothing may look at more than one."""
    tables = [node for node in tree.walk(root) if node.get("type") == "BASE_TABLE"]
    if [table["table_name"].lower() for table in tables] != [LOG]:
        raise BindError("a TRANSFORM is a SELECT that reads `log` once, and no other table")
    for node in tree.walk(root):
        across_rows = (
            node.get("class") == "WINDOW"
            or any(node.get(key) for key in ("group_expressions", "modifiers", "sample"))
            or node.get("aggregate_handling") == "FORCE_AGGREGATES"
            or is_aggregate(database, tree.function_name(node))
        )
        if across_rows:
            raise tree.refusal(
                node,
                "a TRANSFORM works on one row at a time, with no aggregate, window, DISTINCT, "
                "ORDER BY or LIMIT; use a job for those",
            )
