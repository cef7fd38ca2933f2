"""MERGE, taken apart. DuckDB gives no syntax tree for it, only for its conditions and values."""

from dataclasses import dataclass, field
from typing import Literal

from sqlsched.language.text import Text, Words


@dataclass(frozen=True)
class Branch:
    rows: Literal["matched", "only in source", "only in target"]
    condition: Text | None
    action: str  # UPDATE, DELETE, INSERT or NOTHING
    columns: list[str] = field(default_factory=list)
    values: list[Text] = field(default_factory=list)  # an INSERT with none takes the source's
    by_name: bool = False


@dataclass(frozen=True)
class Merge:
    target: Text
    alias: Text
    source: Text
    condition: Text
    branches: list[Branch]


def parse_merge(text: Text) -> Merge:
    words = Words(text)
    words.require("MERGE", "INTO")
    target = alias = words.name()
    if words.accept("AS") or words.next != "USING":
        alias = words.name()
    words.require("USING")
    source = words.required("a source", "ON", "WHEN")
    words.require("ON")
    condition = words.required("a condition", "WHEN")
    branches = [_branch(words)]
    while words.next:
        branches.append(_branch(words))
    return Merge(target, alias, source, condition, branches)


def _branch(words: Words) -> Branch:
    words.require("WHEN")
    rows: Literal["matched", "only in source", "only in target"] = "matched"
    if words.accept("NOT", "MATCHED", "BY", "SOURCE"):
        rows = "only in target"
    elif words.accept("NOT", "MATCHED", "BY", "TARGET") or words.accept("NOT", "MATCHED"):
        rows = "only in source"
    else:
        words.require("MATCHED")
    condition = words.required("a condition", "THEN") if words.accept("AND") else None
    words.require("THEN")
    if words.accept("DO", "NOTHING"):
        return Branch(rows, condition, "NOTHING")
    if rows == "only in source":
        words.require("INSERT")
        if words.next in ("", "WHEN") or words.accept("*") or words.accept("BY", "POSITION"):
            return Branch(rows, condition, "INSERT")
        if words.accept("BY", "NAME"):
            return Branch(rows, condition, "INSERT", by_name=True)
        columns = [] if words.next == "VALUES" else [c.unquoted for c in words.group().items()]
        words.require("VALUES")
        return Branch(rows, condition, "INSERT", columns, words.group().items())
    if words.accept("DELETE"):
        return Branch(rows, condition, "DELETE")
    words.require("UPDATE", "SET")
    pairs = [_assignment(item) for item in words.required("an assignment", "WHEN").split(",")]
    return Branch(rows, condition, "UPDATE", [c for c, _ in pairs], [v for _, v in pairs])


def _assignment(text: Text) -> tuple[str, Text]:
    words = Words(text)
    column = words.name()
    if words.accept("."):
        column = words.name()
    words.require("=")
    return column.unquoted, words.required("a value")
