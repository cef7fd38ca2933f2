"""Parsed pieces as records: named values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc

from sqlsched.ingest.formats.base import Piece, Rejects, Shape
from sqlsched.ingest.limits import MAX_COLUMNS, MAX_NESTING
from sqlsched.ingest.values import Calculator, Form, Values, unless_empty
from stores.columns import find
from stores.quoting import literal


@dataclass(frozen=True)
class Fields:
    members: Mapping[str, Values]
    overflow: Any = None  # JSON members, without braces, that were not taken apart
    exact_names: bool = True


@dataclass(frozen=True)
class Records:
    lines: Any
    fields: Fields
    time: Any = None

    def where(self, mask: Any) -> "Records":
        def cut(array: Any) -> Any:
            return None if array is None else array.filter(mask)

        members = {k: replace(v, array=cut(v.array)) for k, v in self.fields.members.items()}
        fields = replace(self.fields, members=members, overflow=cut(self.fields.overflow))
        return Records(cut(self.lines), fields, cut(self.time))

    def key(self, name: str) -> str | None:
        return name if name in self.fields.members else find(self.fields.members, name)

    def without(self, name: str) -> "Records":
        members = dict(self.fields.members)
        if key := self.key(name):
            del members[key]
        return replace(self, fields=replace(self.fields, members=members))


def unpack(
    calculator: Calculator, piece: Piece, is_known: Callable[[str], bool]
) -> tuple[Records, Rejects]:
    table = piece.table
    if piece.shape is Shape.PAIRS:
        fields = _spread(
            calculator, table["keys"], table["values"], Form.TEXT, is_known, MAX_COLUMNS
        )
        return Records(piece.lines, fields), []
    if piece.shape is Shape.OBJECTS:
        reasons = _json_faults(calculator, table["json"])
        good = pc.is_null(reasons)
        lines, why = (
            array.filter(pc.not_equal(reasons, "")).to_pylist() for array in (piece.lines, reasons)
        )
        fields = object_fields(calculator, table["json"].filter(good), is_known, MAX_COLUMNS)
        return Records(piece.lines.filter(good), fields), list(zip(lines, why, strict=True))
    members: dict[str, Values] = {}
    for name, array in zip(table.column_names, table.columns, strict=True):
        while name in members:
            name += "_"
        members[name] = Values(array, Form.TEXT if name in piece.untyped else Form.TYPED)
    return Records(piece.lines, Fields(members, None, piece.exact_names)), []


def _json_faults(calculator: Calculator, texts: Any) -> Any:
    """For each line why it is no record; '' for a blank one, and NULL for a good one."""
    verdicts = calculator.query(
        f"""SELECT CASE WHEN NOT json_valid(v)
                THEN if(regexp_full_match(v, '\\s*'), '', 'the line is not valid JSON')
                WHEN NOT regexp_matches(v, '^\\s*\\{{') THEN 'the line is not a JSON object' END,
            CASE WHEN strlen(v) - strlen(replace(replace(v, '{{', ''), '[', '')) > {MAX_NESTING}
                THEN regexp_replace(v, '"([^"\\\\]|\\\\.)*"|[^\\[\\]{{}}"]+', '', 'g') END
            FROM t""",
        v=texts,
    )
    reasons, brackets = verdicts.columns
    deep = [each for each in pc.unique(brackets).to_pylist() if each and _depth(each) > MAX_NESTING]
    too_deep = pc.is_in(brackets, pa.array(deep, brackets.type))
    return pc.if_else(too_deep, f"the JSON is nested deeper than {MAX_NESTING} levels", reasons)


def _depth(brackets: str) -> int:
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets))


def object_fields(
    calculator: Calculator, objects: Any, is_known: Callable[[str], bool], room: int
) -> Fields:
    """The members of JSON objects: all known ones, and up to `room` others."""
    keys, values = calculator.query(
        "SELECT json_keys(v), json_extract(v, '$.*')::VARCHAR[] FROM t", v=objects
    ).columns
    return _spread(calculator, keys, values, Form.JSON, is_known, room)


def _spread(
    calculator: Calculator,
    keys: Any,
    values: Any,
    form: Form,
    is_known: Callable[[str], bool],
    room: int,
) -> Fields:
    """Lists of keys and values as columns. A key's later occurrences in one record overflow."""
    found = [key for key in pc.unique(pc.list_flatten(keys)).to_pylist() if key.isprintable()]
    new = set([key for key in found if not is_known(key)][:room])
    names = [key for key in found if key in new or is_known(key)]
    null, json = ("'null'", "vs[i]") if form is Form.JSON else ("NULL", "to_json(vs[i])")
    places = ", ".join(f"list_position(ks, {literal(name)})" for name in names)
    items = [f"nullif(vs[places[{n + 1}]], {null})" for n in range(len(names))]
    overflow = f"""CASE WHEN len(ks) > list_count(places) THEN array_to_string([
        to_json(ks[i]) || ':' || coalesce({json}, 'null')
        for i in range(1, len(ks) + 1) if NOT list_contains(places, i)], ',') END"""
    *columns, rest = calculator.query(
        f"SELECT {', '.join([*items, overflow])} "
        f"FROM (SELECT *, [{places}]::INT[] AS places FROM t)",
        ks=keys,
        vs=values,
    ).columns
    members = {name: Values(column, form) for name, column in zip(names, columns, strict=True)}
    return Fields(members, unless_empty(rest))
