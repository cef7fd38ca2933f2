"""The statements of a script."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypeAlias

from sqlsched.language.text import MAX_SCRIPT_CHARACTERS, Text, suggestion
from stores.errors import Error


@dataclass(frozen=True)
class Setting:
    """`NAME = value`, as typed."""

    name: Text
    value: Text


@dataclass(frozen=True)
class Create:
    kind: str
    name: Text
    if_exists: Literal["refuse", "keep", "alter", "replace"] = "refuse"
    columns: Text | None = None
    settings: Mapping[str, Setting] = field(default_factory=dict)
    query: Text | None = None


@dataclass(frozen=True)
class Alter:
    kind: str
    name: Text
    if_exists: bool = False
    settings: Mapping[str, Setting] = field(default_factory=dict)
    unset: tuple[Text, ...] = ()
    query: Text | None = None
    suspended: bool | None = None


@dataclass(frozen=True)
class Rename:
    kind: str
    name: Text
    new_name: Text
    if_exists: bool = False


@dataclass(frozen=True)
class Drop:
    kind: str
    name: Text
    if_exists: bool = False


@dataclass(frozen=True)
class Refresh:
    kind: str
    name: Text
    if_exists: bool = False


@dataclass(frozen=True)
class Show:
    kinds: str
    pattern: Text | None = None


@dataclass(frozen=True)
class Describe:
    name: Text
    kind: str | None = None


@dataclass(frozen=True)
class Query:
    text: Text


@dataclass(frozen=True)
class Write:
    """INSERT, UPDATE or DELETE."""

    text: Text


Definitional: TypeAlias = Create | Alter | Rename | Drop
Statement: TypeAlias = Definitional | Refresh | Show | Describe | Query | Write

_QUERY_WORDS = {"SELECT", "FROM", "WITH", "VALUES", "TABLE", "SUMMARIZE", "PIVOT", "UNPIVOT", "("}
_WRITE_WORDS = {"INSERT", "UPDATE", "DELETE"}
_OWN_WORDS = {"CREATE", "ALTER", "DROP", "SHOW", "DESCRIBE", "DESC", "COMMENT"}


def parse_script(script: str) -> list[Statement]:
    if len(script) > MAX_SCRIPT_CHARACTERS:
        raise Error(
            f"the script is longer than the limit of {MAX_SCRIPT_CHARACTERS:,} characters; "
            "load rows with `ingest`"
        )
    try:
        script.encode()
    except UnicodeEncodeError as error:
        raise Text.whole(script).error("this is not valid UTF-8", error.start) from None
    return [_parse_statement(text) for text in Text.whole(script).split(";")]


def _parse_statement(text: Text) -> Statement:
    first, *rest = (str(word).upper() for word in islice(text.words(), 2))
    if first in _QUERY_WORDS or (first in ("DESCRIBE", "DESC") and set(rest) & _DESCRIBED_QUERY):
        return Query(text)
    if first in _WRITE_WORDS:
        return Write(text)
    if first in _OWN_WORDS:
        from sqlsched.language.grammar import parse  # late: queries need no Lark

        return parse(text)
    known = sorted({"SELECT"} | _WRITE_WORDS | _OWN_WORDS - {"DESC"})
    hint = suggestion(first, known, 0.7) or f"; a statement starts with {', '.join(known)}"
    raise text.error(f"{first} is not a statement that sqlsched runs{hint}")


_DESCRIBED_QUERY = _QUERY_WORDS - {"TABLE"}
