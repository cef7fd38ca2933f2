"""Checking a view's definition."""

from dataclasses import replace

from sqlsched.compiler import dates, tree
from sqlsched.compiler.locate import located, refuse_unknown_functions
from sqlsched.compiler.names import Scope, resolve
from sqlsched.definitions import Definition
from sqlsched.editing.edit import Edit
from sqlsched.jobs.job import is_blank
from sqlsched.querying import system
from sqlsched.rollups.answering import Answerer
from stores import read
from stores.errors import Error, QueryError


def define(edit: Edit, _old: Definition | None, new: Definition) -> Definition:
    if new.query is None:
        raise Error("a view needs AS SELECT ...")
    registry, database = edit.registry, edit.database
    views = {**registry.views(), new.key: new.query}
    scope = Scope(registry.stores, views, system.TABLES, rollups=registry.keys("rollup"))
    with edit.blame_query():
        resolved = resolve(database, tree.parse(database, new.query), scope)
        dates.prefer_time_alias(resolved.tree)
        dates.pin_clock(database, resolved.tree, "now()", columns=())
        empty = {name: read.nothing(store.columns) for name, store in resolved.stores.items()}
        answers = Answerer(database, registry, now=None).rewrite(resolved)
        empty |= {name: answer.sql for name, answer in answers.items()}
        try:
            with database.views(empty | system.stand_ins(resolved.system)):
                database.describe(tree.render(database, resolved.tree))
        except QueryError as error:
            if not any(map(is_blank, resolved.stores.values())):
                raise located(database, error, new.query, scope) from error
            refuse_unknown_functions(database, new.query)
    return replace(new, reads=sorted(resolved.named))


def drop(_edit: Edit, _old: Definition) -> None:
    """A view is nothing but its definition."""


def rename(_edit: Edit, old: Definition, name: str) -> Definition:
    return replace(old, name=name)
