"""Whatever the input, each record becomes a row or a reject, and good records keep their values."""

import csv
import io
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import examples, rows

from sqlsched import Error
from sqlsched.ingest.formats.choice import choose_format
from sqlsched.ingest.options import Options

NGINX = '$remote_addr [$time_local] "$request" $status $upstream_addr $request_time'
SAMPLES = {
    "json": '{"ts": 1748779200, "a": {"b": [1, 2.5]}, "c": "x\\ny"}',
    "combined": '::1 - u [01/Jun/2025:08:00:00 -0400] "GET /a HTTP/1.1" 200 5 "-" "ua" x',
    NGINX: '::1 [01/Jun/2025:08:00:00 -0400] "GET /a HTTP/1.1" 200 a:1, b:2 0.5',
    "logfmt": 'ts=1748779200 msg="a \\" b" n=5 flag',
    "syslog": '<34>1 2025-06-01T12:00:00Z web app 7 - [a k="v"] hi',
    "alb": 'h2 2025-06-01T12:00:00Z lb 1.1.1.1:1 - -1 -1 -1 503 - 3 4 "GET / HTTP/2" "c" - - x',
    "w3c": '2025-06-01 12:00:00 200 "a b"',
    "csv": '1748779200,"a,b",5',
    "regex": "Jun  1 12:00:00 INFO up",
}
HEADERS = {"w3c": b"#Fields: date time status note\n", "csv": b"ts,a,n\n"}
PATTERN = r"(?P<time>\w+ +\d+ \S+) (?P<level>[A-Z]+) (?P<message>.*)"
PIECES = [*(bytes([each]) for each in b'"\\ ,;=[]{}:-#\t\r\0\xff'), "é".encode(), b"9" * 30, b""]
EDITS = st.lists(
    st.tuples(st.integers(0, 90), st.integers(0, 6), st.sampled_from(PIECES)), max_size=3
)


def damaged(line, edits):
    for place, removed, added in edits:
        place %= len(line) + 1
        line = line[:place] + added + line[place + removed :]
    return line


@pytest.fixture
def stores():
    return (f"s{number}" for number in itertools.count())


@pytest.mark.parametrize("form", SAMPLES, ids=lambda form: "nginx" if "$" in form else form)
def test_damaged_lines_are_all_accounted_for(load, stores, form):
    @examples(8)
    @given(st.lists(EDITS, min_size=20, max_size=40))
    def check(edits):
        lines = [damaged(SAMPLES[form].encode(), each) for each in [[], *edits]]
        if form == "csv":  # an open quote may join lines
            lines = [line for line in lines if not line.count(b'"') % 2]
        if form == "w3c":
            lines = [line for line in lines if not line.startswith(b"#")]
        text = HEADERS.get(form, b"") + b"\n".join(lines) + b"\n"
        options = {"format": form, "pattern": PATTERN if form == "regex" else None}
        report = load(text, next(stores), **options)
        assert report.rows >= lines.count(SAMPLES[form].encode())
        if form != "regex":  # where a damaged line continues the record before it
            assert report.rows + report.rejects == len(lines)

    check()


@examples(200)
@given(st.lists(st.sampled_from([*PIECES, b"\n", b"ts", *map(str.encode, SAMPLES.values())])))
def test_any_head_gives_a_format_or_a_message(pieces):
    data = b"".join(pieces)
    try:
        form = choose_format(data, Options(), 1748779200)
    except Error as error:
        assert "--" in str(error) or "carriage return" in str(error)
    else:
        assert 0 <= form.boundary(data) <= len(data)


TEXTS = st.text(st.sampled_from(list('ab ,;"\\=\né')), min_size=1, max_size=6).map("x{}x".format)


def as_csv(records):
    csv.writer(text := io.StringIO()).writerows([("ts", "a", "b"), *records])
    return text.getvalue()


def as_logfmt(records):
    spell = json.JSONEncoder(ensure_ascii=False).encode
    return "".join(f"ts={ts} a={spell(a)} b={spell(b)}\n" for ts, a, b in records)


@pytest.mark.parametrize("write", [as_csv, as_logfmt])
def test_written_text_is_read_back(workspace, load, stores, small_batches, write):
    @examples(10)
    @given(st.lists(st.tuples(TEXTS, TEXTS), min_size=10, max_size=30))
    def check(pairs):
        load(
            write([(1748779200 + n, *pair) for n, pair in enumerate(pairs)]), store := next(stores)
        )
        assert rows(workspace, f"SELECT a, b FROM {store} ORDER BY __time__") == pairs

    check()


KEYS = st.sampled_from(["a", "A", "b", "c.d"])
SCALARS = st.sampled_from([None, True, 0, -7, 2**60 + 1, 2**64, 0.5, 1e300, "x", "007", "7", "é\n"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=4
)


def pruned(value):
    """Nulls and empty objects stand for no value."""
    if isinstance(value, list):
        return list(map(pruned, value))
    if isinstance(value, dict):
        return {k: kept for k, v in value.items() if (kept := pruned(v)) is not None} or None
    return value


def holds(column, extra, value):
    """Whether a value can be read back from its column or from its place in __extra__."""
    if pruned(value) is None or pruned(extra) == pruned(value):
        return True
    if isinstance(column, str) and not isinstance(value, str):
        return pruned(json.loads(column)) == pruned(value)
    if isinstance(value, dict):
        return all(holds((column or {}).get(k), (extra or {}).get(k), v) for k, v in value.items())
    if isinstance(value, list):
        same_length = column is not None and len(column) == len(value)
        return same_length and all(map(holds, column, itertools.repeat(None), value))
    return column == value or (value == "7" and column == 7)


def test_no_json_value_is_lost_however_it_drifts(workspace, load, stores):
    @examples(25)
    @given(st.lists(st.lists(st.dictionaries(KEYS, VALUES), min_size=1, max_size=4), max_size=3))
    def check(batches):
        store, numbers = next(stores), itertools.count()
        for batch in [[{}], *batches]:
            load([record | {"n": next(numbers)} for record in batch], store)
        found = workspace.sql(f"FROM {store} ORDER BY n").rows()
        for row, record in zip(found, itertools.chain([{}], *batches), strict=True):
            assert holds(row, json.loads(row.get("__extra__") or "{}"), record), row

    check()
