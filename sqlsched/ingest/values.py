"""A field's values in one batch, and how they are read as a type."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from itertools import count
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from pyarrow import compute as pc

from sqlsched.ingest.limits import EXACT_IN_DOUBLE
from sqlsched.ingest.times import time_expression
from stores.columns import NULL_TYPE, TIME_TYPE, is_integer, is_number, parse_type, widen
from stores.database import Database

OBJECT = "an object"  # in place of a type: a STRUCT of whatever fields it turns out to have
# A text column is numeric if this share of its values are numbers.
NUMERIC_SHARE = 0.95

_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?"
_PLACEHOLDERS = "('', '-', 'na', 'n/a', 'null', 'none', 'nan', '#n/a', '\\n')"
_PLAIN_TYPES = {
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], "VARCHAR"),
    **{pa.int64(): "BIGINT", pa.float64(): "DOUBLE", pa.bool_(): "BOOLEAN", pa.null(): NULL_TYPE},
}
_names = count()


class Form(Enum):
    TYPED = "values of the array's own type"
    TEXT = "text that may spell numbers"
    JSON = "JSON texts"


@dataclass(frozen=True)
class Values:
    array: Any  # Arrow, chunked
    form: Form = Form.TYPED
    type: str | None = None  # DuckDB's type, where the Arrow type does not tell it

    @property
    def text(self) -> str:
        """SQL for the value `v` as text, without a JSON string's quotes."""
        return "(v ->> '$')" if self.form is Form.JSON else "v"


@dataclass(frozen=True)
class Calculator:
    """Runs SQL over Arrow arrays, as the table `t`."""

    database: Database
    zone: ZoneInfo

    @contextmanager
    def view(self, table: Any) -> Iterator[str]:
        name = f"__arrow_{next(_names)}"
        with self.database.translating():
            self.database.connection.register(name, table)
        try:
            yield name
        finally:
            self.database.connection.unregister(name)

    def query(self, sql: str, **arrays: Any) -> Any:
        with self.view(pa.table(arrays)) as name:
            return self.table(f"WITH t AS (FROM {name}) {sql}")

    def table(self, sql: str) -> Any:
        with self.database.translating():
            return self.database.connection.sql(sql).to_arrow_table()

    def column(self, expression: str, **arrays: Any) -> Any:
        return self.query(f"SELECT {expression} FROM t", **arrays).column(0)

    def type_of(self, values: Values) -> str:
        if known := values.type or _PLAIN_TYPES.get(values.array.type):
            return known
        with self.view(pa.table({"v": values.array[:0]})) as name:
            type_ = self.database.describe(f"FROM {name}")[0][1]
        return "VARCHAR" if type_.startswith("ENUM") else type_

    def as_json(self, values: Values) -> Values:
        if values.form is Form.JSON:
            return values
        typed = f"CAST(v AS {values.type})" if values.type else "v"
        text = f"CASE WHEN v IS NOT NULL THEN to_json({typed})::VARCHAR END"
        return Values(self.column(text, v=values.array), Form.JSON)

    def kinds(self, values: Values) -> dict[str, int]:
        """How many values would choose each type, in order of preference for a tie."""
        kind = f"""CASE
            WHEN regexp_full_match(x, '-?(0|[1-9]\\d{{0,17}})') THEN 'BIGINT'
            WHEN regexp_full_match(x, '-?[1-9]\\d{{18,36}}')
                THEN if(TRY_CAST(x AS BIGINT) IS NULL, 'HUGEINT', 'BIGINT')
            WHEN regexp_full_match(x, '-?0\\d+|-?\\d{{38,}}') THEN 'code'
            WHEN regexp_full_match(x, '{_NUMBER}') THEN 'DOUBLE'
            WHEN lower(x) IN ('true', 'false') THEN 'BOOLEAN'
            WHEN lower(x) IN {_PLACEHOLDERS} THEN 'placeholder'
            ELSE 'VARCHAR' END"""
        if values.form is Form.JSON:
            kind = f"""CASE v[1] WHEN '{{' THEN if(v = '{{}}', 'placeholder', '{OBJECT}')
                WHEN '[' THEN 'list ' || left(json_structure(v), 12)
                WHEN '"' THEN if(lower(v[2:-2]) IN {_PLACEHOLDERS}, 'placeholder', 'VARCHAR')
                ELSE {kind} END"""
        found = self.query(
            f"""SELECT {kind} AS kind, count(*) FROM (SELECT v, trim(v) AS x FROM t)
                WHERE v IS NOT NULL GROUP BY 1 ORDER BY 1""",
            v=values.array,
        )
        return dict(zip(*found.to_pydict().values(), strict=True))

    def convert(self, values: Values, type_: str, is_declared: bool) -> tuple[Any, Any]:
        """Text or JSON as a type: the values that fit, and as JSON those that do not, if any."""
        if type_ == "VARCHAR" and values.form is Form.TEXT:
            return values.array, None
        value = self._conversion(values, type_, is_declared)
        json = "v" if values.form is Form.JSON else "to_json(v)::VARCHAR"
        blank = "'\"\"'" if values.form is Form.JSON else "''"
        fits, misfits = self.query(
            f"""SELECT fit, CASE WHEN fit IS NULL AND v <> {blank} THEN {json} END
                FROM (SELECT v, {value} AS fit FROM t)""",
            v=values.array,
        ).columns
        return fits, unless_empty(misfits)

    def _conversion(self, values: Values, type_: str, is_declared: bool) -> str:
        """SQL that gives NULL wherever DuckDB's own cast would round, guess or drop something."""
        text = f"trim({values.text})"
        cast = f"TRY_CAST({text} AS {type_})"
        number = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?" if is_declared else _NUMBER
        if type_ == "VARCHAR":
            return values.text
        if type_ == "JSON":
            return "v" if values.form is Form.JSON else "if(json_valid(v), v, to_json(v)::VARCHAR)"
        if is_number(type_):
            exact = f"{cast}::DOUBLE = TRY_CAST({text} AS DOUBLE)"
            if is_integer(type_):
                exact = f"NOT regexp_matches({text}, '\\.\\d*[1-9]|[eE]-')"
            elif type_ in ("FLOAT", "DOUBLE"):
                is_long = (
                    f"abs({cast}) >= {EXACT_IN_DOUBLE} AND NOT regexp_matches({text}, '[.eE]')"
                )
                exact = f"isfinite({cast}) AND NOT ({is_long})"
            return f"CASE WHEN regexp_full_match({text}, '{number}') AND {exact} THEN {cast} END"
        if type_ == "BOOLEAN" and not is_declared:
            return f"CASE lower({text}) WHEN 'true' THEN true WHEN 'false' THEN false END"
        if type_ == TIME_TYPE:
            return time_expression(text, "VARCHAR", None, self.zone)
        if type_.startswith("TIMESTAMP") or type_ == "DATE":
            time = f"make_timestamp(epoch_us({time_expression(text, 'VARCHAR', None, _UTC)}))"
            return f"TRY_CAST({time} AS {type_})" if type_ != "DATE" else _whole_day(time)
        if parse_type(type_).id in ("list", "array", "map", "struct"):
            return _nested(type_)
        return cast


_UTC = ZoneInfo("UTC")


def _whole_day(time: str) -> str:
    return f"CASE WHEN epoch_us({time}) % 86400000000 = 0 THEN CAST({time} AS DATE) END"


def _nested(type_: str) -> str:
    """JSON as a list or a map, if it is the same when turned back."""
    cast = f"TRY_CAST(v::JSON AS {type_})"
    same = f"to_json({cast}) = json(v)"
    if type_ in ("VARCHAR[]", "JSON[]"):
        same = "v[1] = '['"
    elif type_ == "DOUBLE[]":
        same = (
            "regexp_full_match(v, '\\[[-+.,eE\\d]*\\]') AND NOT regexp_matches(v, '[-\\[,]\\d{16}')"
        )
    return f"CASE WHEN NOT json_valid(v) THEN NULL WHEN {same} THEN {cast} END"


def unless_empty(array: Any) -> Any:
    return array if array.null_count < len(array) else None


def choose_type(kinds: dict[str, int], form: Form, current: str | None) -> str:
    """The type of a column once it has taken values of these kinds."""
    numbers = [kind for kind in kinds if kind in ("BIGINT", "HUGEINT", "DOUBLE")]
    number = next((kind for kind in ("DOUBLE", "HUGEINT") if kind in numbers), "BIGINT")
    lists = {kind.removeprefix("list ") for kind in kinds if kind.startswith("list ")}
    if current:
        if current == "BIGINT[]" and '["DOUBLE"]' in lists:
            return "DOUBLE[]"
        return (widen(current, number) or current) if numbers and is_number(current) else current
    votes = {number: sum(kinds[kind] for kind in numbers)}
    votes |= {kind: kinds.get(kind, 0) for kind in ("BOOLEAN", OBJECT)}
    votes[_list_type(lists)] = sum(kinds[f"list {kind}"] for kind in lists)
    votes["VARCHAR"] = kinds.get("VARCHAR", 0) + kinds.get("code", 0)
    winner = max(votes, key=lambda kind: votes[kind])
    if not votes[winner]:
        return "VARCHAR"
    is_doubtful = votes[winner] < NUMERIC_SHARE * sum(votes.values()) or {"code", "HUGEINT"} & set(
        kinds
    )
    return "VARCHAR" if form is Form.TEXT and is_doubtful else winner


def _list_type(structures: set[str]) -> str:
    items = {structure.strip('["]') for structure in structures} - {"NULL"}
    if items <= {"VARCHAR"}:
        return "VARCHAR[]"
    if items <= {"BIGINT", "UBIGINT", "DOUBLE"}:
        return "DOUBLE[]" if "DOUBLE" in items else "BIGINT[]"
    return "BOOLEAN[]" if items == {"BOOLEAN"} else "JSON[]"


def plain_numbers(text: Any) -> Any:
    """Text that is all short, plainly spelled numbers, as numbers: the usual case, done quickly."""

    def are_plain(some: Any) -> bool:
        return pc.all(pc.match_substring_regex(some, f"^{_NUMBER}$")).as_py() is not False

    if not are_plain(text[:64]) or pc.max(pc.binary_length(text)).as_py() > 15:
        return None
    is_whole = pc.all(pc.ascii_is_decimal(text)).as_py()
    try:
        numbers = text.cast(pa.int64() if is_whole else pa.float64())
    except pa.ArrowInvalid:
        return None
    if not is_whole:
        if not pc.all(pc.is_finite(numbers)).as_py():
            return None
        if not pc.any(pc.match_substring(text, ".")).as_py():
            return None
    # Of what casts, only text that sorts before "1" can have a plus sign or a leading zero.
    return numbers if are_plain(pc.unique(text.filter(pc.less(text, "1")))) else None
