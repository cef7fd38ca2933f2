"""A statement's view of the workspace: every store that it names, as of one commit."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlsched.compiler import dates, ranges, tree
from sqlsched.compiler.locate import located
from sqlsched.compiler.names import Scope, resolve, system_relation
from sqlsched.compiler.tree import Node
from sqlsched.definitions import Registry
from sqlsched.home import Home, reach_of
from sqlsched.language.text import Text
from sqlsched.querying import system
from sqlsched.querying.listing import Listing
from stores import files, leases, read
from stores.database import Database
from stores.errors import BindError, QueryError, ValueFault
from stores.files import Slice
from stores.leases import Lease
from stores.quoting import identifier, literal, timestamp

if TYPE_CHECKING:
    from sqlsched.rollups.answering import Answer

Parameters = Mapping[str, Any]


@dataclass(frozen=True)
class Reads:
    """What a prepared tree reads, by the names that it now has for them."""

    scope: Scope
    slices: dict[str, Slice]
    listings: dict[str, Listing]
    answers: "dict[str, Answer]"  # from rollups

    @property
    def every_slice(self) -> list[Slice]:
        pieces = (rows for answer in self.answers.values() for rows in answer.pieces.slices)
        return [*self.slices.values(), *pieces]


def plan_reads(
    home: Home, registry: Registry, database: Database, root: Node, parameters: Parameters
) -> Reads:
    """Prepare a tree in place, and list what it reads as of the registry's transaction."""
    scope = Scope(registry.stores, registry.views(), system.TABLES, rollups=registry.keys("rollup"))
    resolved = resolve(database, root, scope)
    dates.prefer_time_alias(root)
    columns = {name.lower() for store in resolved.stores.values() for name in store.columns}
    dates.pin_clock(database, root, timestamp(home.clock.now()), columns)
    _bind(database, root, parameters)
    answers = {}
    if scope.rollups:
        from sqlsched.rollups.answering import Answerer

        answers = Answerer(database, registry, home.clock.now()).rewrite(resolved)
    dates.rewrite_buckets(database, root, "UTC")
    spans = ranges.time_ranges(database, root)
    slices = {
        name: files.slice_of(registry.txn, store, spans[name])
        for name, store in resolved.stores.items()
        if name in spans
    }
    listings = {system_relation(n): system.table(home, registry, n) for n in resolved.system}
    return Reads(scope, slices, listings, answers)


def _bind(database: Database, root: Node, parameters: Parameters) -> None:
    for node in [node for node in tree.walk(root) if node.get("class") == "PARAMETER"]:
        if (name := node["identifier"]) not in parameters:
            raise tree.refusal(node, f"no value was given for the parameter ${name}")
        tree.become(node, tree.expression(database, f"getvariable({literal(f'${name}')})"))
    _set_variables(database, parameters)


def _set_variables(database: Database, parameters: Parameters) -> None:
    for name, value in parameters.items():
        database.run(f"SET VARIABLE {identifier(f'${name}')} = ?", [value])


@contextmanager
def opened(home: Home, reads: Reads, parameters: Parameters, *also: Slice) -> Iterator[Database]:
    """A database in which the relations exist. The caller holds a lease."""
    slices = [*reads.every_slice, *also]
    every_file = [file for rows in slices for file in rows.files]
    home.storage.verify(every_file)
    try:
        with ExitStack() as stack:
            database = stack.enter_context(home.database(reach_of(slices)))
            _set_variables(database, parameters)
            views = {name: read.select(home.storage, rows) for name, rows in reads.slices.items()}
            views |= {name: answer.sql for name, answer in reads.answers.items()}
            for name, listing in reads.listings.items():
                views[name] = stack.enter_context(listing.query(database))
            stack.enter_context(database.views(views))
            yield database
    except QueryError as error:
        if not isinstance(error, BindError | ValueFault):  # DuckDB may not name a damaged file
            home.storage.verify(every_file, thorough=True)
        raise


@contextmanager
def querying(
    home: Home, text: Text, parameters: Parameters, root: Node | None = None
) -> Iterator[tuple[Database, str, Lease]]:
    """A database, and the SQL for a user's query in it, with errors pointed at the user's text."""
    with leases.holding(home.catalog, home.clock.now()) as lease, text.blamed():
        with home.database() as database, home.catalog.read() as txn:
            root = root or tree.parse(database, str(text))
            reads = plan_reads(home, Registry(txn), database, root, parameters)
            sql = tree.render(database, root)
        with opened(home, reads, parameters) as database:
            try:
                yield database, sql, lease
            except BindError as error:
                raise located(database, error, str(text), reads.scope) from error
            except QueryError as error:
                raise type(error)(str(error)) from error
