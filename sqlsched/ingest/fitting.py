"""Records into a store's columns, which grow to take them. What does not fit goes to __extra__."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc

from sqlsched.ingest.formats.base import LINE
from sqlsched.ingest.limits import EXACT_IN_DOUBLE, MAX_COLUMNS, MAX_FIELDS, MAX_STRUCT_DEPTH
from sqlsched.ingest.records import Fields, Records, object_fields
from sqlsched.ingest.values import (
    OBJECT,
    Calculator,
    Form,
    Values,
    choose_type,
    plain_numbers,
    unless_empty,
)
from stores import columns
from stores.columns import INSTANCE, NULL_TYPE, TIME, WRITE, Columns, fold, widen
from stores.quoting import identifier, literal

EXTRA = "__extra__"
SOURCE = "__source__"
_RESERVED = {TIME, EXTRA, SOURCE, LINE, WRITE, INSTANCE}
_MAX_NAME_LENGTH = 255


@dataclass(frozen=True)
class Fitted:
    array: Any  # casts to the type without loss; None if no value is there
    type: str
    misfits: Any = None  # JSON


@dataclass
class Fitter:
    calculator: Calculator
    columns: dict[str, str]
    declared: Collection[str] = ()
    may_keep: Callable[[str | None], bool] = lambda _key: True  # a misfit; None is any key
    dropped: int = 0  # the misfits that might not be kept
    _room: int = field(init=False)

    def __post_init__(self) -> None:
        self._room = MAX_COLUMNS - _width(
            {k: t for k, t in self.columns.items() if k not in _RESERVED}
        )

    def table(self, batch: Sequence[Records]) -> Any:
        """The records in the order of their lines, with LINE, and with TIME and EXTRA if any."""
        tables = []
        for records in batch:
            arrays, extra = self._object(records.fields, self.columns, self.declared, 0)
            arrays |= {LINE: records.lines, TIME: records.time, EXTRA: extra}
            tables.append(pa.table({k: array for k, array in arrays.items() if array is not None}))
        if len({table.schema for table in tables}) > 1:
            tables = [self._cast(table) for table in tables]
        table = pa.concat_tables(tables, promote_options="default")
        return table.sort_by(LINE) if len(tables) > 1 else table

    def _cast(self, table: Any) -> Any:
        """Bring a table to the types that its columns have by now."""
        for index, name in enumerate(table.column_names):
            array, type_ = table[name], self.columns.get(name)
            if type_ == "VARCHAR" and self.calculator.type_of(Values(array)) == type_:
                table = table.set_column(index, name, array.cast(pa.string()))
            elif name not in _RESERVED and array.type != _ARROW.get(str(type_)):
                cast = self.calculator.column(f"CAST(v AS {type_})", v=array)
                table = table.set_column(index, name, cast)
        return table

    def _object(
        self, fields: Fields, types: dict[str, str], declared: Collection[str], depth: int
    ) -> tuple[dict[str, Any], Any]:
        """Each member's array, and the JSON object of the misfits. `types` grows."""
        arrays: dict[str, Any] = {}
        misfits: dict[str | None, Any] = {None: fields.overflow}
        spellings = {fold(name): name for name in types}
        for key, values in fields.members.items():
            name = spellings.get(fold(key))
            if name is None:
                is_closed = depth and (declared or len(types) >= MAX_FIELDS)
                if self._room > 0 and _is_usable(key) and not is_closed:
                    name = spellings[fold(key)] = key
                    self._room -= 1
            elif name != key and (
                name in fields.members or (fields.exact_names and name not in declared)
            ):
                name = None
            if name is None or name in arrays or (name in _RESERVED and not depth):
                misfits[key] = unless_empty(self.calculator.as_json(values).array)
                continue
            fitted = self._value(values, types.get(name, NULL_TYPE), name in declared, depth)
            arrays[name], types[name], misfits[key] = fitted.array, fitted.type, fitted.misfits
        misfits = {key: array for key, array in misfits.items() if array is not None}
        for banned in [key for key in misfits if not depth and not self.may_keep(key)]:
            self.dropped += pc.count(misfits.pop(banned)).as_py()
        return arrays, self._json_object(misfits) if misfits else None

    def _json_object(self, members: Mapping[str | None, Any]) -> Any:
        labels = (
            "" if key is None else json.dumps(key, ensure_ascii=False) + ":" for key in members
        )
        items = ", ".join(f"{literal(label)} || v{n}" for n, label in enumerate(labels))
        arrays = {f"v{n}": array for n, array in enumerate(members.values())}
        return self.calculator.column(
            f"'{{' || nullif(concat_ws(',', {items}), '') || '}}'", **arrays
        )

    def _value(self, values: Values, current: str, is_declared: bool, depth: int) -> Fitted:
        if values.array.null_count == len(values.array):
            return Fitted(None, current)
        if values.form is Form.TYPED:
            if fitted := self._as_it_is(values, current, is_declared, depth):
                return fitted
            values = self.calculator.as_json(values)
        elif values.form is Form.TEXT and current in (NULL_TYPE, "BIGINT", "DOUBLE"):
            numbers = plain_numbers(values.array)
            if numbers and (fitted := self._as_it_is(Values(numbers), current, is_declared, depth)):
                return fitted
        type_ = current
        if not is_declared and (current in (NULL_TYPE, "BIGINT[]") or columns.is_number(current)):
            kinds = self.calculator.kinds(values)
            type_ = choose_type(kinds, values.form, None if current == NULL_TYPE else current)
        if type_ == OBJECT and (depth >= MAX_STRUCT_DEPTH or self._room <= 0):
            type_ = "JSON"
        if values.form is Form.JSON and (type_ == OBJECT or _members(type_)):
            return self._json_struct(values, current, is_declared, depth)
        array, misfits = self.calculator.convert(values, type_, is_declared)
        return Fitted(array, type_, misfits)

    def _as_it_is(
        self, values: Values, current: str, is_declared: bool, depth: int
    ) -> Fitted | None:
        """Typed values, if their column can take them all."""
        array = values.array
        if pa.types.is_struct(array.type) and (current == NULL_TYPE or _members(current)):
            if depth >= MAX_STRUCT_DEPTH and current == NULL_TYPE:
                return None
            types = _members(values.type or NULL_TYPE)
            children = zip(array.type.names, array.flatten(), strict=True)
            fields = Fields({key: Values(child, type=types.get(key)) for key, child in children})
            return self._struct(fields, pc.is_null(array), current, is_declared, depth)
        type_ = self.calculator.type_of(values)
        wider = widen(current, type_)
        if wider is None or (is_declared and wider != current):
            return None
        if wider == "DOUBLE" and columns.is_integer(type_):
            low, high = pc.min_max(array).as_py().values()
            if max(-low, high) > EXACT_IN_DOUBLE:
                return None
        return Fitted(array, wider)

    def _json_struct(self, values: Values, current: str, is_declared: bool, depth: int) -> Fitted:
        is_object = pc.fill_null(pc.starts_with(values.array, "{"), False)
        objects, others = (
            pc.if_else(is_object, *pair) for pair in ((values.array, None), (None, values.array))
        )
        known = set(map(fold, _members(current)))
        fields = object_fields(self.calculator, objects, lambda key: fold(key) in known, MAX_FIELDS)
        fitted = self._struct(fields, pc.invert(is_object), current, is_declared, depth)
        misfits = others if fitted.misfits is None else pc.coalesce(fitted.misfits, others)
        return Fitted(fitted.array, fitted.type, unless_empty(misfits))

    def _struct(
        self, fields: Fields, absent: Any, current: str, is_declared: bool, depth: int
    ) -> Fitted:
        types = _members(current)
        arrays, misfits = self._object(fields, types, list(types) if is_declared else (), depth + 1)
        if not types:
            return Fitted(None, current, misfits)
        # Every field is there, since DuckDB casts between structs only if they share one.
        items = ", ".join(
            f"{identifier(name)} := "
            f"CAST({f'v{n}' if arrays.get(name) is not None else 'NULL'} AS {type_})"
            for n, (name, type_) in enumerate(types.items())
        )
        given = {
            f"v{n}": arrays[name] for n, name in enumerate(types) if arrays.get(name) is not None
        }
        struct = self.calculator.column(
            f"CASE WHEN NOT absent THEN struct_pack({items}) END", absent=absent, **given
        )
        return Fitted(struct, columns.nested_type("struct", types), misfits)


_ARROW = {"BIGINT": pa.int64(), "DOUBLE": pa.float64(), "BOOLEAN": pa.bool_()}


def _is_usable(key: str) -> bool:
    return 0 < len(key) <= _MAX_NAME_LENGTH and key.isprintable() and fold(key) not in _RESERVED


def _members(type_: str) -> dict[str, str]:
    """The fields of a STRUCT; none for any other type."""
    is_struct = type_.startswith("STRUCT(") and type_.endswith(")")
    return columns.members(columns.parse_type(type_)) if is_struct else {}


def _width(types: Columns) -> int:
    return sum(1 + _width(_members(type_)) for type_ in types.values())
