"""One JSON object a line.

Arrow reads the blocks whose lines all agree with what the file has shown so far, and refuses any
other. The lines of those are passed on as text, to be taken apart value by value.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import json as arrow_json

from sqlsched.ingest.formats.base import Format, Parsed, Piece, Shape, numbers
from sqlsched.ingest.limits import EXACT_IN_DOUBLE, MAX_COLUMNS, MAX_DEPTH

BLOCK_BYTES = 1 << 17
SAMPLE_LINES = 32
# Arrow's complaints that a wider schema may answer.
_OUTGROWN = re.compile("unexpected field|changed from null|Failed to convert")
_SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


@dataclass
class Experience:
    """Only speed depends on this, so threads may overwrite each other's."""

    schema: Any = None
    is_smooth: bool = True  # whether Arrow took all of the last text


@dataclass(frozen=True)
class JsonLines(Format):
    seen: Experience = field(default_factory=Experience, compare=False)

    def parse(self, data: bytes, lines: int) -> Parsed:
        seen = self.seen
        schema = seen.schema or _schema_of(_sample(data))
        # Each row takes room in every column, however few of the keys it has.
        if lines * _leaves(schema) > len(data):
            return Parsed([_texts(data, 0, lines)])
        table = _read(data, schema, lines) if seen.is_smooth else None
        if isinstance(table, pa.Table):
            seen.schema = schema
            return Parsed([_piece(table, 0)])
        pieces, line, tries = [], 0, 3
        for block in _blocks(data):
            table = _read(block, schema, count := block.count(b"\n"))
            if tries and isinstance(table, str) and _OUTGROWN.search(table):
                wider = _merged(schema, _schema_of(block.split(b"\n")))
                table = _read(block, wider, count)
                schema, tries = wider, tries - isinstance(table, str)
            pieces.append(
                _texts(block, line, count) if isinstance(table, str) else _piece(table, line)
            )
            line += count
        seen.schema = schema if any(piece.shape is Shape.COLUMNS for piece in pieces) else None
        seen.is_smooth = all(piece.shape is Shape.COLUMNS for piece in pieces)
        return Parsed(pieces)


def _piece(table: Any, first: int, shape: Shape = Shape.COLUMNS) -> Piece:
    return Piece(numbers(first, first + len(table)), table, shape, exact_names=True)


def _texts(data: bytes, first: int, lines: int) -> Piece:
    texts = pa.array(data.split(b"\n")[:lines], pa.binary()).view(pa.string())
    return _piece(pa.table({"json": texts}), first, Shape.OBJECTS)


def _blocks(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + BLOCK_BYTES) + 1 or len(data)
        yield data[start:end]
        start = end


def _read(data: bytes, schema: Any, lines: int) -> Any:
    """A table with a row for each line, or else a text that says why not."""
    whole = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    strict = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        table = arrow_json.read_json(pa.BufferReader(data), whole, strict)
    except (pa.ArrowException, UnicodeError) as error:
        return str(error)
    is_faithful = len(table) == lines and not any(map(_is_rounded, table.columns))
    return table if is_faithful else "blank lines, or rounded numbers"


def _is_rounded(values: Any) -> bool:
    """Whether a whole number may have lost digits by being read as a double."""
    if pa.types.is_struct(values.type):
        return any(map(_is_rounded, values.flatten()))
    if pa.types.is_list(values.type):
        return _is_rounded(pc.list_flatten(values))
    return values.type == pa.float64() and (pc.max(pc.abs(values)).as_py() or 0) >= EXACT_IN_DOUBLE


def _sample(data: bytes) -> Iterator[bytes]:
    """Some evenly spaced lines."""
    starts = {data.rfind(b"\n", 0, len(data) * n // SAMPLE_LINES) + 1 for n in range(SAMPLE_LINES)}
    return (data[start : data.find(b"\n", start)] for start in sorted(starts))


def _schema_of(lines: Iterable[bytes]) -> Any:
    records = []
    for line in lines:
        with suppress(ValueError, RecursionError):
            records.append(json.loads(line))
    return pa.schema(_fields([record for record in records if isinstance(record, dict)], 1))


def _fields(objects: list[dict[str, Any]], depth: int) -> dict[str, Any]:
    members: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in each.items():
            members.setdefault(key, []).append(value)
    keys = list(filter(str.isprintable, members))[:MAX_COLUMNS]
    return {key: _type_of(members[key], depth) for key in keys}


def _type_of(values: list[Any], depth: int) -> Any:
    """The Arrow type of most of the values, or the null type, which takes none but null."""
    kinds = Counter(type(value) for value in values if value is not None)
    kind: Any = max(kinds, key=kinds.__getitem__, default=type(None))
    alike = [value for value in values if type(value) is kind]
    if kind is dict and depth <= MAX_DEPTH:
        return pa.struct(_fields(alike, depth + 1))
    if kind is list and depth <= MAX_DEPTH:
        return pa.list_(_type_of([item for value in alike for item in value], depth + 1))
    return _SCALARS.get(float if kind is int and float in kinds else kind, pa.null())


def _merged(schema: Any, other: Any) -> Any:
    try:
        return pa.unify_schemas([schema, other], promote_options="permissive")
    except pa.ArrowException:
        return schema


def _leaves(fields: Any) -> int:
    return sum(_leaves(each.type) if pa.types.is_struct(each.type) else 1 for each in fields)
