"""Values as SQL text."""

from collections.abc import Iterable


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(literal, texts)) + "]"


def integers(numbers: Iterable[int]) -> str:
    """A list of BIGINTs. DuckDB casts one string many times faster than it parses a list."""
    return f"'[{','.join(map(str, numbers))}]'::BIGINT[]"


def timestamp(seconds: float) -> str:
    return f"make_timestamptz({round(seconds * 1_000_000)}::BIGINT)"
