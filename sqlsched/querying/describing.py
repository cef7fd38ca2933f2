"""SHOW and DESCRIBE."""

import re

from sqlsched.definitions import KINDS, Definition, Registry
from sqlsched.home import Home
from sqlsched.language.statements import Describe, Show
from sqlsched.querying import system
from sqlsched.querying.listing import Listing, listing
from stores.columns import Columns


def show(home: Home, registry: Registry, statement: Show) -> Listing:
    kind = statement.kinds.removesuffix("s")
    table = system.table(home, registry, "jobs" if kind == "job" else "stores")
    like = statement.pattern.unquoted if statement.pattern else "%"
    pattern = ".*".join(re.escape(part).replace("_", ".") for part in re.split("%+", like))
    rows = [
        row
        for row in table.rows
        if re.fullmatch(pattern, row[0], re.IGNORECASE) and kind in ("job", "store", row[1])
    ]
    shown = [name for name in table.columns if name not in ("query", "properties")]
    return Listing({n: table.columns[n] for n in shown}, [row[: len(shown)] for row in rows])


def find(registry: Registry, statement: Describe) -> Definition:
    """Without a kind, a name that a job shares with its destination means the job."""
    with statement.name.blamed():
        kinds = [statement.kind] if statement.kind else KINDS
        return registry.require(statement.name.unquoted, *kinds)


def describe(definition: Definition, columns: Columns) -> Listing:
    rows = [("column", name, type_) for name, type_ in columns.items()]
    for name in KINDS[definition.kind].properties:
        if definition[name] is not None and (
            definition.kind == "job" or name in definition.properties
        ):
            rows.append(("property", name, str(definition[name])))
    if definition.query:
        rows.append(("query", "AS", definition.query))
    return listing("kind name value", rows)
