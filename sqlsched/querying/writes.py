"""INSERT, UPDATE and DELETE. Each counts as new data, so the windows it touches are repaired."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sqlsched.compiler import ranges, tree
from sqlsched.compiler.tree import Node
from sqlsched.definitions import Registry
from sqlsched.home import Home
from sqlsched.language.text import Text, suggestion
from sqlsched.querying.snapshot import Parameters, opened, plan_reads, querying
from stores import columns, files, leases, read
from stores.columns import ORIGIN, TIME, WRITE, Columns
from stores.commit import Change, commit
from stores.database import Database
from stores.errors import Conflict, Error, QueryError
from stores.files import DataFile
from stores.leases import Lease
from stores.quoting import identifier
from stores.spans import ALL_TIME, Spans
from stores.store import Store
from stores.write import Writer, histogram, staged

MAX_CONFLICTS = 50
# DuckDB gives the tree of a data change only when it stands in a WITH clause.
_WRAPPER = "WITH change AS ("
_UNSUPPORTED = {
    "returning_list": "RETURNING",
    "on_conflict_info": "ON CONFLICT",
    "default_values": "DEFAULT VALUES",
    "using_clauses": "USING",
}


def write(home: Home, text: Text, parameters: Parameters) -> str:
    """Carry out a statement, and say what it did."""
    with _blamed(text):
        with home.database() as database:
            wrapped = tree.parse(database, f"{_WRAPPER}{text}\n) SELECT 1")
        change = wrapped["cte_map"]["map"][0]["value"]["query_node"]
        refused = [word for key, word in _UNSUPPORTED.items() if change.get(key)]
        if refused or change.get("set_info", {}).get("from_table") or change.get("from_table"):
            raise Error(f"{next(iter(refused), 'FROM')} is not supported here; use a subquery")
        tree.move(change, -len(_WRAPPER))
    with text.blamed():
        if change["type"] == "INSERT_QUERY_NODE":
            return _insert(home, text, change, parameters)
        return _modify(home, change, parameters)


@contextmanager
def _blamed(text: Text) -> Iterator[None]:
    with text.blamed():
        try:
            yield
        except QueryError as error:
            raise QueryError(str(error), (error.position or 0) - len(_WRAPPER)) from error


def _target(registry: Registry, path: Sequence[str]) -> Store:
    definition = registry.require(".".join(path), "logstore", "table")
    definition.refuse_if_owned()
    if definition.properties.get("LOCATION"):
        raise Error(f"{definition} reads your own files, which sqlsched never changes")
    return registry.stores[definition.key]


def _insert(home: Home, text: Text, change: Node, parameters: Parameters) -> str:
    with home.catalog.read() as txn:
        target = _target(Registry(txn), change["qualified_name"]["path"])
    root = change["select_statement"]["node"]
    with querying(home, text, parameters, root) as (database, sql, lease):
        result = database.describe(sql)
        names = _inserted_names(target, change, [name for name, _ in result])
        items = [
            f"{_fitted(target, name, f'#{place}', type_)} AS {identifier(name)}"
            for place, (name, (_, type_)) in enumerate(zip(names, result, strict=True), 1)
        ]
        added = Writer(database, target, lease.write).append(
            f"SELECT {', '.join(items)} FROM ({sql})"
        )
        with home.catalog.write() as txn:
            commit(txn, lease, [added], "insert", home.clock.now())
    return f"inserted {sum(new.file.rows for new in added.add):,} rows into {target.name}"


def _inserted_names(target: Store, change: Node, result: list[str]) -> list[str]:
    undeclared = target.timed and target.declared == (TIME,)
    by_name = change["column_order"] == "INSERT_BY_NAME" or (undeclared and TIME in result)
    names: list[str] = change["columns"] or (result if by_name else list(target.columns))
    if len(names) != len(result):
        raise Error(
            f"{len(result)} values are given for {len(names)} columns ({', '.join(names)}); "
            f"name the columns, as in INSERT INTO {target.name} (a, b) ..."
        )
    if len(set(map(columns.fold, names))) < len(names):
        raise Error("a column is named twice")
    if not target.timed:
        return [_column(target, name) for name in names]
    return names


def _column(target: Store, name: str) -> str:
    if found := columns.find(target.columns, name):
        return found
    raise Error(f"{target.name} has no column {name}{suggestion(name, target.columns)}")


def _fitted(target: Store, name: str, value: str, type_: str) -> str:
    """A value for a column, cast if the column cannot widen to take it."""
    existing = target.columns.get(columns.find(target.columns, name) or "", type_)
    return value if columns.widen(existing, type_) else f"CAST({value} AS {existing})"


@dataclass(frozen=True)
class _Modification:
    target: Store
    alias: str
    condition: str
    assignments: dict[str, str]  # none for a DELETE

    def rows(self, database: Database, file: DataFile) -> str:
        every_column = {**self.target.columns, **ORIGIN}
        return f"({read.select_files(database.storage, [file], every_column)}) AS {self.alias}"


def _modify(home: Home, change: Node, parameters: Parameters) -> str:
    """Rewrite the files that hold matching rows. After a conflict, only new files are read."""
    done: dict[int, tuple[Change | None, int]] = {}
    with leases.holding(home.catalog, home.clock.now()) as lease:
        for _ in range(MAX_CONFLICTS):
            live = _modify_files(home, tree.copy(change), parameters, lease, done)
            changes = [found for file in live if (found := done[file.id][0])]
            try:
                with home.catalog.write() as txn:
                    commit(txn, lease, changes, "update", home.clock.now())
            except Conflict:
                continue
            verb = "updated" if "set_info" in change else "deleted"
            return f"{verb} {sum(done[file.id][1] for file in live):,} rows"
    raise Error("other writers keep changing the same rows; try again later")


def _modify_files(
    home: Home,
    change: Node,
    parameters: Parameters,
    lease: Lease,
    done: dict[int, tuple[Change | None, int]],
) -> list[DataFile]:
    table, sets = change["table"], change.get("set_info", {})
    alias = table["alias"] or table["table_name"]
    with home.database() as database, home.catalog.read() as txn:
        registry = Registry(txn)
        target = _target(registry, table["qualified_name"]["path"])
        condition = (sets or change)["condition"] or tree.expression(database, "true")
        values = sets.get("expressions", [])
        root = tree.parse(database, "SELECT 1") | {"select_list": [condition, *values]}
        reads = plan_reads(home, registry, database, root, parameters)
        span = ranges.filter_span(database, condition, alias) if target.timed else ALL_TIME
        rows = files.slice_of(txn, target, None if span == ALL_TIME else Spans([span]))
        texts = [tree.render_expression(database, item) for item in root["select_list"]]
    assigned = (_column(target, name) for name in sets.get("columns", []))
    plan = _Modification(
        target, identifier(alias), texts[0], dict(zip(assigned, texts[1:], strict=True))
    )
    with opened(home, reads, parameters, rows) as database:
        try:
            nothing = f"({read.nothing(target.columns)}) AS {plan.alias}"
            result = database.describe(f"SELECT {', '.join(texts)} FROM {nothing}")
            merged = _widened(
                target, dict(zip(plan.assignments, (t for _, t in result[1:]), strict=True))
            )
            for count, file in enumerate(rows.files, 1):
                if file.id not in done:
                    done[file.id] = _modify_file(database, plan, merged, file, lease)
                home.observer.progress(f"files of {target.name}", count, len(rows.files))
        except QueryError as error:  # its position is in generated SQL
            raise type(error)(str(error)) from error
    return rows.files


def _widened(target: Store, assigned: Columns) -> Columns:
    fitting = {name: t for name, t in assigned.items() if columns.widen(target.columns[name], t)}
    return columns.merge(target.columns, fitting, target.declared)


def _modify_file(
    database: Database, plan: _Modification, merged: Columns, file: DataFile, lease: Lease
) -> tuple[Change | None, int]:
    rows = plan.rows(database, file)
    if not database.run(f"SELECT 1 FROM {rows} WHERE {plan.condition} LIMIT 1"):
        return None, 0
    with staged(database, f"SELECT *, ({plan.condition}) IS TRUE AS __hit FROM {rows}") as before:
        [(count,)] = database.run(f"SELECT count(*) FROM {before} WHERE __hit")
        items = ", ".join(
            columns.projection({**merged, **ORIGIN}, {**plan.target.columns, **ORIGIN})
        )
        after = f"SELECT {items}, __hit FROM {before} WHERE NOT __hit"
        if plan.assignments:
            values = {**plan.assignments, WRITE: str(lease.write)}
            updated = (
                f"CAST({values.get(name, identifier(name))} AS {type_})"
                for name, type_ in {**merged, **ORIGIN}.items()
            )
            after += f""" UNION ALL SELECT {", ".join(updated)}, true
                          FROM {before} AS {plan.alias} WHERE __hit"""
        with staged(database, after) as table:
            writer = Writer(database, plan.target, lease.write, file.producer)
            added = writer.write_files(f"SELECT * FROM {table}", merged)
            hit = " UNION ALL ".join(f"SELECT {TIME} FROM {t} WHERE __hit" for t in (before, table))
            touched = [histogram(database, hit)] if plan.target.timed else []
    return Change(plan.target, added, [file], merged, touched), count
