"""Running a script of statements. Definitions that stand together change all or nothing."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Generic, TypeVar

from sqlsched import location
from sqlsched.definitions import Definition, Registry
from sqlsched.home import Home
from sqlsched.language import statements as s
from sqlsched.language.text import Text
from sqlsched.querying import describing
from sqlsched.querying.listing import Listing
from sqlsched.querying.snapshot import Parameters, querying
from stores import commit, store
from stores.columns import TIME, find
from stores.database import Database
from stores.errors import Error
from stores.quoting import identifier
from stores.write import Writer, staged

T = TypeVar("T")


class Unconfirmed(Error):
    """A statement would discard rows, and the user has not agreed."""


@dataclass
class Runner(Generic[T]):
    home: Home
    consume: Callable[[Database, str], T]  # takes the last result
    confirm: Callable[[str], bool]
    parameters: Parameters = field(default_factory=dict)

    def run(self, script: Sequence[s.Statement]) -> T | None:
        answering = [each for each in script if isinstance(each, s.Query | s.Show | s.Describe)]
        result = None
        for together, group in groupby(script, _stands_with_others):
            if together:
                self._define([each for each in group if isinstance(each, s.Definitional)])
                continue
            for statement in group:
                if answering and statement is answering[-1]:
                    result = self._execute(statement, self.consume)
                else:
                    self._execute(statement, _discard)
        return result

    def _execute(self, statement: s.Statement, consume: Callable[[Database, str], Any]) -> Any:
        match statement:
            case s.Query(text):
                with querying(self.home, text, self.parameters) as (database, sql, _):
                    return consume(database, sql)
            case s.Show() | s.Describe():
                return self._listing(statement).feed(self.home, consume)
            case s.Write(text):
                from sqlsched.querying.writes import write

                self.home.observer.notice(write(self.home, text, self.parameters))
            case s.Refresh():
                self._refresh(statement)
            case s.Create(query=Text() as query):
                self._create_filled(statement, query)
        return None

    def _listing(self, statement: s.Show | s.Describe) -> Listing:
        with self.home.catalog.read() as txn:
            registry = Registry(txn)
            if isinstance(statement, s.Show):
                return describing.show(self.home, registry, statement)
            found = describing.find(registry, statement)
        if found.kind == "view":
            everything = Text.whole(f"FROM {identifier(found.name)}")
            with querying(self.home, everything, {}) as (database, sql, _):
                return describing.describe(found, dict(database.describe(sql)))
        columns = registry.stores[found.key].columns if found.kind in ("logstore", "table") else {}
        return describing.describe(found, columns)

    def _define(
        self,
        script: Sequence[s.Definitional],
        then: Callable[[Registry, Definition], None] = lambda _registry, _definition: None,
    ) -> None:
        from sqlsched.editing.apply import apply
        from sqlsched.editing.edit import Edit

        home, agreed = self.home, False
        while True:
            with home.database() as database, home.catalog.write() as txn:
                commit.next_number(txn)  # which tells a daemon that something has changed
                edit = Edit(home, Registry(txn), database, home.clock.now())
                defined = [found for each in script if (found := apply(edit, each))]
                if agreed or not edit.losses:
                    for definition in defined:
                        then(edit.registry, definition)
                    break
                txn.rollback()  # no one waits for the catalog while the user thinks
            agreed = self._agree(edit.losses)
        for message in edit.notices + edit.losses:
            home.observer.notice(message)
        located = {each.key for each in defined if each.properties.get("LOCATION")}
        for each in edit.registry.every("logstore"):
            if each.key in located and each.properties.get("LOCATION"):
                self._discover(edit.registry.stores[each.key], each, refresh=False)

    def _create_filled(self, statement: s.Create, query: Text) -> None:
        """The query runs first, so a failure changes nothing and it may read what it replaces."""
        with ExitStack() as stack:
            database, sql, lease = stack.enter_context(querying(self.home, query, self.parameters))
            table = stack.enter_context(staged(database, sql))
            if statement.kind == "logstore" and not find(dict(database.describe(sql)), TIME):
                raise Error(f"a logstore's rows need a {TIME} column; add one, or create a TABLE")

            def fill(registry: Registry, definition: Definition) -> None:
                target = registry.stores[definition.key]
                if not target.reshaped_in:  # it is new
                    change = Writer(database, target, lease.write).append_table(table)
                    commit.commit(registry.txn, lease, [change], "create", self.home.clock.now())

            self._define([statement], fill)

    def _refresh(self, statement: s.Refresh) -> None:
        with self.home.catalog.read() as txn, statement.name.blamed():
            registry, name = Registry(txn), statement.name.unquoted
            if statement.if_exists and name.lower() not in registry.stores:
                return
            definition = registry.require(name, statement.kind)
            if not definition.properties.get("LOCATION"):
                raise Error("only a logstore with a LOCATION can be refreshed")
        target = registry.stores[definition.key]
        if lost := location.refresh_losses(self.home, target, definition.properties):
            self._agree(
                [f"this drops {lost:,} rows of vanished files from {definition}, and recomputes"]
            )
        self._discover(target, definition, refresh=True)

    def _discover(self, target: store.Store, definition: Definition, refresh: bool) -> None:
        found = location.discover(self.home, target, definition.properties, refresh)
        for message in (f"{definition.name}: {found}", *found.errors):
            self.home.observer.notice(message)

    def _agree(self, losses: Iterable[str]) -> bool:
        question = "; ".join(losses)
        if not self.confirm(question):
            raise Unconfirmed(f"{question}. Nothing was changed; pass --yes (yes=True) to go ahead")
        return True


def _stands_with_others(statement: s.Statement) -> bool:
    """A store that is filled by a query may take long, and so has a transaction of its own."""
    if isinstance(statement, s.Create) and statement.kind in ("logstore", "table"):
        return statement.query is None
    return isinstance(statement, s.Definitional)


def _discard(database: Database, sql: str) -> None:
    with staged(database, sql):
        pass
