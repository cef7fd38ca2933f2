"""What every kind of object has in common. Each kind's module adds its own checks."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from sqlsched.definitions import DATA, KINDS, Definition, check_name
from sqlsched.editing import jobs, rollups, stores, views
from sqlsched.editing.edit import Edit
from sqlsched.language.properties import known_name, parse_settings
from sqlsched.language.statements import Alter, Create, Definitional, Drop, Rename
from stores.errors import Error


class Hooks(Protocol):
    def define(self, edit: Edit, old: Definition | None, new: Definition, /) -> Definition: ...
    def drop(self, edit: Edit, old: Definition, /) -> None: ...
    def rename(self, edit: Edit, old: Definition, name: str, /) -> Definition: ...


HOOKS: dict[str, Hooks] = {"logstore": stores, "table": stores, "view": views, "job": jobs}
HOOKS["rollup"] = rollups


def apply(edit: Edit, statement: Definitional) -> Definition | None:
    """Carry out a statement, and give the definition if it was made or changed."""
    name = statement.name.unquoted
    with statement.name.blamed():
        old = edit.registry.get(KINDS[statement.kind].space, name)
        if old and not (isinstance(statement, Alter) and statement.suspended is not None):
            old.refuse_if_owned()
        if isinstance(statement, Create):
            edit = replace(edit, settings=statement.settings, query=statement.query)
            return _create(replace(edit, columns=statement.columns), statement, old)
        if old is None and statement.if_exists:
            return None
        old = edit.registry.require(name, statement.kind)
        match statement:
            case Alter(settings=settings, query=query):
                return _alter(
                    replace(edit, settings=settings, query=query, is_alter=True), statement, old
                )
            case Rename():
                _rename(edit, old, statement.new_name.unquoted)
            case Drop():
                _drop(edit, old)
                edit.notice(f"dropped {old}")
    return None


def _create(edit: Edit, statement: Create, old: Definition | None) -> Definition | None:
    kind, mode = statement.kind, statement.if_exists
    new = Definition(check_name(statement.name.unquoted), kind, edit.now)
    new = replace(new, properties=_properties(edit, kind), query=_query(edit))
    if statement.columns and kind not in ("logstore", "table"):
        raise statement.columns.error(f"a {kind} takes no list of columns")
    if old is None:
        return _define(edit, None, new)
    if old.kind != kind:
        raise Error(f"{old} has this name already")
    if mode == "refuse":
        raise Error(f"{old} exists already; use CREATE OR ALTER to change it")
    if mode == "keep":
        return None
    if mode == "replace" and new.space == DATA:
        _drop(edit, old)
        return _define(edit, None, new)
    changed = replace(old, properties=new.properties, query=new.query)
    return _define(edit, old, replace(changed, suspended=old.suspended and mode == "alter"))


def _alter(edit: Edit, statement: Alter, old: Definition) -> Definition | None:
    if statement.suspended is not None:
        if old.space == DATA and old.kind != "rollup":
            raise Error(f"a {old.kind} cannot be suspended or resumed")
        for each in edit.registry.tier_jobs(old.name) if old.kind == "rollup" else [old]:
            edit.registry.save(replace(each, suspended=statement.suspended))
        edit.notice(f"{'suspended' if statement.suspended else 'resumed'} {old}")
        return None
    unset = {known_name(KINDS[old.kind].properties, name, old.kind) for name in statement.unset}
    properties = {name: value for name, value in old.properties.items() if name not in unset}
    properties |= _properties(edit, old.kind)
    return _define(edit, old, replace(old, properties=properties, query=_query(edit) or old.query))


def _define(edit: Edit, old: Definition | None, new: Definition) -> Definition:
    new = HOOKS[new.kind].define(edit, old, new)
    if old and new != old and new.version == old.version:
        new = replace(new, version=old.version + 1)
    edit.registry.save(new)
    edit.notice(f"{new} is unchanged" if new == old else f"{'altered' if old else 'created'} {new}")
    if old and new.space == DATA and (new.kind == "view" or new.context != old.context):
        _check_readers(Edit(edit.home, edit.registry, edit.database, edit.now), new)
    return new


def _check_readers(edit: Edit, changed: Definition) -> None:
    for user in edit.registry.users(changed.key):
        try:
            _define(edit, user, user)
        except Error as error:
            raise Error(f"this would break {user}: {error}") from error


def _drop(edit: Edit, old: Definition) -> None:
    edit.registry.refuse_if_used(old)
    edit.registry.remove(old)
    HOOKS[old.kind].drop(edit, old)


def _rename(edit: Edit, old: Definition, name: str) -> None:
    if (taken := edit.registry.get(old.space, check_name(name))) and taken != old:
        raise Error(f"{taken} has the name {name} already")
    users = edit.registry.users(old.key) if old.space == DATA else []
    edit.registry.remove(old)
    edit.registry.save(HOOKS[old.kind].rename(edit, old, name))
    for user in users:
        follow = {"SOURCE": user.properties.get("SOURCE"), "DESTINATION": user.writes}
        moved = {key: name for key, value in follow.items() if value and value.lower() == old.key}
        try:
            _define(
                replace(edit, notices=[]),
                user,
                replace(user, properties={**user.properties, **moved}),
            )
        except Error as error:
            raise Error(f"the query of {user} names {old.name}; alter that first") from error
    edit.notice(f"renamed {old} to {name}")


def _query(edit: Edit) -> str | None:
    return str(edit.query) if edit.query else None


def _properties(edit: Edit, kind: str) -> dict[str, Any]:
    table = KINDS[kind].properties
    values = parse_settings(table, edit.settings, kind)
    return {
        name: _resolved(value) if table[name].is_path else value for name, value in values.items()
    }


def _resolved(path: str) -> str:
    if "://" in path and not path.startswith("file://"):
        return path
    return os.path.normpath(Path(path.removeprefix("file://")).expanduser().absolute())
