"""Values come back as they were written, however the columns drift."""

import pytest

from stores.columns import TypeMismatch

VALUES = [
    "9007199254740993::HUGEINT",
    "(-99999999999999999999999999999999999999)::HUGEINT",
    "18446744073709551615::UBIGINT",
    "340282366920938463463374607431768211455::UHUGEINT",
    "INTERVAL '-1 month 2 days -3.000001 seconds'",
    "1.10::DECIMAL(9,2)",
    "'nan'::DOUBLE",
    "0.1::FLOAT",
    "'\\x00\\xff'::BLOB",
    "'1010'::BIT",
    "'{\"a\": 1}'::JSON",
    "'6ccd780c-baba-1026-9564-5b8c656024db'::UUID",
    "TIMESTAMP_NS '2025-01-01 00:00:00.123456789'",
    "TIMESTAMP_S '2025-01-01 00:00:01'",
    "TIMETZ '10:00:00+02'",
    "DATE 'infinity'",
    "'b'::ENUM('a', 'b')",
    "[1, 2]::INTEGER[2]",
    "[9007199254740993::HUGEINT, NULL]",
    "{'a b': INTERVAL 1 DAY, 'c': {'d': [9007199254740993::HUGEINT]}}",
    "MAP {'k': 9007199254740993::HUGEINT}",
]


def test_every_type_comes_back_exactly(depot):
    depot.add(1, items=", ".join(f"{value} AS v{n}" for n, value in enumerate(VALUES)))
    for n, value in enumerate(VALUES):
        expected = depot.database.run(f"SELECT typeof({value}), ({value})::VARCHAR")
        assert depot.select(f"typeof(v{n}), v{n}::VARCHAR") == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1", "1.6::DOUBLE", [1, 1.6]),
        ("-1", "18446744073709551615::UBIGINT", [-1, 2**64 - 1]),
        ("{'a': 1}", "{'b': 'x'}", [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ("[1]", "[1.5::DOUBLE]", [[1], [1.5]]),
    ],
)
def test_columns_widen_without_loss(depot, first, second, expected):
    depot.add(1, items=f"{first} AS v")
    depot.add(2, items=f"{second} AS V")
    assert depot.select("list(v ORDER BY __time__)") == [(expected,)]


def test_a_new_column_is_null_in_older_rows(depot):
    depot.add(1, items="1 AS n")
    depot.add(2, items='\'x\' AS "it\'s ""odd"""')
    assert depot.select('n, "it\'s ""odd"""') == [(1, None), (None, "x")]


def test_a_type_that_cannot_merge_is_refused(depot):
    depot.add(1, items="1 AS v")
    with pytest.raises(TypeMismatch, match="column v"):
        depot.add(2, items="[1] AS v")
    assert depot.select("v") == [(1,)]
