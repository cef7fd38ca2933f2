"""One JSON object a line.

Arrow reads blocks whose lines all agree with a sample, and refuses any other. The lines of those
are passed on as text, to be taken apart value by value.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import json as arrow_json

from sqlsched.ingest.formats.base import Format, Parsed, Piece, Shape
from sqlsched.ingest.limits import EXACT_IN_DOUBLE, MAX_COLUMNS, MAX_STRUCT_DEPTH

BLOCK_BYTES = 1 << 17
SAMPLE_LINES = 32
_SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


@dataclass(frozen=True)
class JsonLines(Format):
    def parse(self, data: bytes, lines: int) -> Parsed:
        strict = arrow_json.ParseOptions(
            explicit_schema=pa.schema(_sample_type(data)), unexpected_field_behavior="error"
        )
        read: dict[Shape, list[tuple[Any, Any]]] = {Shape.COLUMNS: [], Shape.OBJECTS: []}
        buffer, line = pa.py_buffer(data), 0
        for start, end in _blocks(data):
            count = data.count(b"\n", start, end)
            shape, table = Shape.COLUMNS, _read(buffer[start:end], strict)
            if (
                table is None
                or len(table) != count
                or not data.endswith((b"}\n", b"}\r\n"), 0, end)
            ):
                texts = pc.split_pattern(pa.array([data[start : end - 1]], pa.string()), "\n")
                shape, table = Shape.OBJECTS, pa.table({"json": texts.flatten()})
            read[shape].append((pa.arange(line, line + count), table))
            line += count
        return Parsed([_piece(shape, blocks) for shape, blocks in read.items() if blocks])


def _piece(shape: Shape, blocks: list[tuple[Any, Any]]) -> Piece:
    lines, tables = zip(*blocks, strict=True)
    table = pa.concat_tables(tables).combine_chunks()
    return Piece(pa.chunked_array([pa.concat_arrays(lines)]), table, shape, exact_names=True)


def _blocks(data: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + BLOCK_BYTES) + 1 or len(data)
        yield start, end
        start = end


def _read(block: Any, strict: Any) -> Any:
    whole = arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        table = arrow_json.read_json(pa.BufferReader(block), whole, strict)
    except pa.ArrowException:
        return None
    return None if any(_is_rounded(column.chunk(0)) for column in table.columns) else table


def _is_rounded(values: Any) -> bool:
    """Whether a whole number may have lost digits by being read as a double."""
    if pa.types.is_struct(values.type):
        return any(map(_is_rounded, values.flatten()))
    if pa.types.is_list(values.type):
        return _is_rounded(values.flatten())
    return values.type == pa.float64() and (pc.max(pc.abs(values)).as_py() or 0) >= EXACT_IN_DOUBLE


def _sample_type(data: bytes) -> Any:
    """The struct that holds the records of some evenly spaced lines."""
    starts = {data.rfind(b"\n", 0, len(data) * n // SAMPLE_LINES) + 1 for n in range(SAMPLE_LINES)}
    records = []
    for start in sorted(starts):
        with suppress(ValueError, RecursionError):
            records.append(json.loads(data[start : data.find(b"\n", start)]))
    return _type_of([{}, *(record for record in records if isinstance(record, dict))], 0)


def _type_of(values: list[Any], depth: int) -> Any:
    """The Arrow type of values that agree; for others the null type, which takes none of them."""
    kinds = {type(value) for value in values if value is not None}
    values = [value for value in values if value is not None]
    if kinds == {dict} and depth <= MAX_STRUCT_DEPTH:
        keys = list(dict.fromkeys(key for value in values for key in value if key.isprintable()))
        members = {key: [value.get(key) for value in values] for key in keys[:MAX_COLUMNS]}
        if members or not depth:
            return pa.struct({key: _type_of(each, depth + 1) for key, each in members.items()})
    if kinds == {list}:
        items = [item for value in values for item in value]
        if not any(isinstance(item, dict | list) for item in items):
            return pa.list_(_type_of(items, depth) if items else pa.string())
    if kinds == {int, float}:
        return pa.float64()
    return _SCALARS.get(kinds.pop(), pa.null()) if len(kinds) == 1 else pa.null()
