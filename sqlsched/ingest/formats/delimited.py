"""CSV, with any usual separator, as programs and spreadsheets write it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from sqlsched.ingest.formats.base import Format, Parsed, Piece, numbers
from sqlsched.ingest.options import Options
from sqlsched.ingest.times import is_time_name
from stores.errors import Error

SEPARATORS = ",;\t|"
SAMPLE_LINES = 60
_NOT_QUOTE_OR_LINE_END = bytes(set(range(256)) - set(b'"\n'))
_COMMA_NUMBER = r"-?(?:\d+|[1-9]\d{0,2}(?:\.\d{3}){1,2})(?:,\d+)?"
_BAD_QUOTES = "a quote is not closed, or text follows it"


@dataclass(frozen=True)
class Delimited(Format):
    names: tuple[str, ...]
    separator: str
    decimal_comma: bool = False
    preamble: int = field(default=0, compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)

    def parse(self, data: bytes, lines: int) -> Parsed:
        if not _has_open_quote(data) and (parsed := self._read(data, numbers(0, lines))):
            return parsed
        starts, records, rejects, line = [], [], [], 0
        for good, bad in _record_pattern(self.separator).findall(data):
            if good.strip():
                starts.append(line)
                records.append(good)
            elif bad.strip():
                rejects.append((line, _BAD_QUOTES))
            line += good.count(b"\n") or 1
        parsed = self._read(b"".join(records), pa.chunked_array([starts], pa.int64()))
        if parsed is None:
            return Parsed([], [*rejects, *((start, _BAD_QUOTES) for start in starts)])
        return Parsed(parsed.pieces, [*rejects, *parsed.rejects])

    def boundary(self, data: bytes) -> int:
        end = super().boundary(data)
        if b'"' in data and _has_open_quote(data[:end]):
            unclosed = _unclosed_pattern(self.separator)
            for record in _record_pattern(self.separator).finditer(data, 0, end):
                if record[2] and unclosed.fullmatch(data, record.start(), end):
                    return record.start()
        return end

    def continues(self, tail: bytes, more: bytes) -> bool:
        is_open = self.boundary(tail + b"\n") <= len(tail)
        return is_open or super().continues(tail, more)

    def record_at(self, lines: Sequence[bytes], first: int) -> bytes:
        if not lines[first].count(b'"') % 2:
            return lines[first]
        record = _record_pattern(self.separator).match(b"\n".join(lines[first : first + 1000]))
        return record[0].removesuffix(b"\n") if record else lines[first]

    def _read(self, data: bytes, starts: Any) -> Parsed | None:
        """Read records that start on these lines, unless Arrow finds another number of them."""
        faults: dict[int, str] = {}

        def skip(row: Any) -> str:
            faults[row.number - 1] = row.text.strip(f"{self.separator} ") and (
                f"{row.actual_columns} fields, where the header has {row.expected_columns}"
            )
            return "skip"

        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=self.names, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(delimiter=self.separator, invalid_row_handler=skip),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) + len(faults) != len(starts):
            return None
        rejects = [(starts[row].as_py(), reason) for row, reason in faults.items() if reason]
        if faults:
            skipped = pc.is_in(numbers(0, len(starts)), pa.array(list(faults), pa.int64()))
            starts = starts.filter(pc.invert(skipped))
        return Parsed([self._piece(starts, table)], rejects)

    def _piece(self, starts: Any, table: Any) -> Piece:
        if all(column.null_count for column in table.columns):
            filled = reduce(pc.or_, map(pc.is_valid, table.columns))
            starts, table = starts.filter(filled), table.filter(filled)
        columns = {
            name: _with_decimal_points(values) if self.decimal_comma else values
            for name, values in zip(self.names, table.columns, strict=True)
            if values.null_count < len(values) or not re.fullmatch(r"column_\d+", name)
        }
        return Piece(starts, pa.table(columns), untyped=frozenset(columns))


def _with_decimal_points(values: Any) -> Any:
    """Respell the numbers of a column that mostly holds numbers."""
    is_number = pc.match_substring_regex(values, f"^{_COMMA_NUMBER}$")
    if (pc.mean(is_number).as_py() or 0) < 0.5:
        return values
    respelled = pc.replace_substring(pc.replace_substring(values, ".", ""), ",", ".")
    return pc.if_else(is_number, respelled, values)


def _has_open_quote(data: bytes) -> bool:
    """Whether any line has an odd number of quotes."""
    return b'"' in data and b'"' in data.translate(None, _NOT_QUOTE_OR_LINE_END).replace(b'""', b"")


_QUOTED = r'"(?:[^"]++|"")*+'


def _field(separator: str) -> str:
    return rf'(?:{_QUOTED}"|(?!")[^{separator}\r\n]*+)'


@cache
def _record_pattern(separator: str) -> re.Pattern[bytes]:
    """Matches a well-formed record as its first group, or else one line as its second."""
    mark = re.escape(separator)
    return re.compile(rf"({_field(mark)}(?:{mark}{_field(mark)})*+\r?\n)|([^\n]*+\n)".encode())


@cache
def _unclosed_pattern(separator: str) -> re.Pattern[bytes]:
    mark = re.escape(separator)
    return re.compile(rf"(?:{_field(mark)}{mark})*+{_QUOTED}".encode())


def find_table(
    lines: Sequence[str], ends: Sequence[int], head: bytes, options: Options
) -> Delimited | None:
    """The CSV format of a file's first lines, which end at the offsets `ends` of its head."""
    tables = {mark: list(_split(lines, mark)) for mark in options.separator or SEPARATORS}
    headers = {mark: _find_header(rows, options) for mark, rows in tables.items()}
    separator = max(headers, key=lambda mark: headers[mark])
    _, _, width, height = headers[separator]
    if width < 2 and options.format != "csv":
        return None
    header, rows = -height, tables[separator]
    titles = sum(bool("".join(row).strip()) for row in rows[:header])
    notes = (f"took line {header + 1} as the header, and passed over the lines above it",)
    decimal_comma = _has_decimal_comma(head[ends[header] :], separator, options)
    return Delimited(_names(rows[header]), separator, decimal_comma, ends[header], notes[:titles])


def _split(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    for line in lines[:SAMPLE_LINES]:
        cells = []
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        yield cells


def _find_header(rows: list[list[str]], options: Options) -> tuple[bool, int, int, int]:
    """The best header's merits: it names the time, the rows of its width, that width, -index."""
    widths = Counter(map(len, rows))
    merits, seen = [(False, 0, 0, 0)], set()
    for index, row in enumerate(rows):
        filled = [cell.strip() for cell in row if cell.strip()]
        is_title = len(filled) < min(2, len(row)) or not filled
        timed = any(cell == options.time_column or is_time_name(cell) for cell in filled)
        if not is_title and (timed or len(row) not in seen):
            seen.add(len(row))
            merits.append((timed, widths[len(row)] if len(row) > 1 else 0, len(row), -index))
    return max(merits)


def _names(header: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, str] = {}
    for number, cell in enumerate(header, 1):
        name = base = cell.strip() or f"column_{number}"
        copy = 1
        while name.lower() in names:
            name = f"{base}_{(copy := copy + 1)}"
        names[name.lower()] = name
    return tuple(names.values())


def _has_decimal_comma(rows: bytes, separator: str, options: Options) -> bool:
    """Spreadsheets that write decimal commas separate with semicolons, or with tabs."""
    if options.decimal_mark or separator not in ";\t":
        return options.decimal_mark == ","
    mark = re.escape(separator)
    cell = rf'(?:^|{mark})"?(-?\d+[.,][\d.,]*\d)"?(?=[{mark}\r\n]|$)'
    numbers = set(re.findall(cell, rows.decode("latin-1"), re.MULTILINE))
    doubtful = {each for each in numbers if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", each)}
    if any("," in each and re.fullmatch(_COMMA_NUMBER, each) for each in numbers - doubtful):
        return True
    has_points = any(re.fullmatch(r"-?[\d,]+\.\d+", each) for each in numbers - doubtful)
    if doubtful and not has_points and separator == ";":
        raise Error(
            f"the mark in a number such as {min(doubtful)} may be for decimals or for thousands; "
            "say which mark decimals have with --decimal-mark or DECIMAL_MARK"
        )
    return False
