"""How far each log has been loaded.

A log is known by its content, because rotation changes its name, its inode and its compression.
Only digests of that content are kept.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from stores import tables
from stores.catalog import Transaction
from stores.store import Store

# The kinds of cursor, which start their names.
FILE = "ingest file "  # the version of a file that was read to its end, and any error
LOG = "ingest log "  # a Position
HABITS = "ingest habits"  # what the input has looked like so far

OPENING_LINES = 12
MARK_BYTES = 2048

_CURSORS = tables.cursors


class Mark(NamedTuple):
    """A stretch of the text and its digest."""

    start: int
    end: int
    digest: str


class Tail(NamedTuple):
    """A last record that may yet grow. It is loaded, and taken back if it does."""

    mark: Mark
    tag: int  # its rows have this as their instance
    source: str
    since: float  # it was loaded no earlier


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def opening(head: bytes) -> list[str]:
    """A digest for each of the first whole lines, which also covers those before it."""
    running, digests, start = hashlib.blake2b(digest_size=8), [], 0
    for _ in range(OPENING_LINES):
        if not (end := head.find(b"\n", start) + 1):
            break
        running.update(head[start:end])
        digests.append(running.hexdigest())
        start = end
    return digests


@dataclass(frozen=True)
class Position:
    path: str  # where the log was last seen
    key: str = field(default_factory=lambda: os.urandom(8).hex())
    opening: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    offset: int = 0  # in the decompressed text; before the tail
    lines: int = 0  # before the offset
    tail: Tail | None = None
    fields: str | None = None  # the header in force, for formats that may change it midway
    stamp: str | None = None  # of the file, once it has been read to its end
    proven: bool = False  # whether any record has parsed

    def past(self, data: bytes, lines: int) -> "Position":
        """The position after more text. Marks thin out towards the start."""
        end = self.offset + len(data)
        marks = [
            *self.marks,
            Mark(max(self.offset, end - MARK_BYTES), end, digest(data[-MARK_BYTES:])),
        ]
        if len(marks) > 4 and marks[-4].end < 2 * marks[-5].end:
            del marks[-4]
        return replace(self, marks=marks, offset=end, lines=self.lines + lines, tail=None)

    @classmethod
    def load(cls, record: dict[str, Any]) -> "Position":
        marks, tail = [Mark(*mark) for mark in record["marks"]], record["tail"]
        return replace(cls(**record), marks=marks, tail=tail and Tail(Mark(*tail[0]), *tail[1:]))


class Positions:
    """The known logs, found by their first lines."""

    def __init__(self, known: Iterable[Position]) -> None:
        self._by_key: dict[str, Position] = {}
        self._ending_in: dict[str, set[str]] = defaultdict(set)
        self._holding: dict[str, set[str]] = defaultdict(set)
        for position in known:
            self.update(position)

    def update(self, position: Position) -> None:
        self._by_key[position.key] = position
        self._ending_in[position.opening[-1] if position.opening else ""].add(position.key)
        for line in position.opening:
            self._holding[line].add(position.key)

    def opening_like(self, lines: list[str]) -> list[Position]:
        """The logs whose first lines agree with these, as far as both go."""
        keys = {key for line in ["", *lines] for key in self._ending_in.get(line, ())}
        keys.update(self._holding.get(lines[-1], ()) if lines else ())
        found = (self._by_key[key] for key in sorted(keys))
        return [each for each in found if each.opening[: len(lines)] == lines[: len(each.opening)]]


def read(txn: Transaction, store: Store | None, kind: str) -> dict[str, Any]:
    """A store's cursors of one kind, by the rest of their names."""
    if store is None:
        return {}
    mine = (_CURSORS.c.store == store.id) & _CURSORS.c.name.startswith(kind)
    rows = txn.execute(select(_CURSORS.c.name, _CURSORS.c.position).where(mine))
    return {name.removeprefix(kind): position for name, position in rows}


def write(txn: Transaction, store: Store, cursors: Mapping[str, Any]) -> None:
    """Set many cursors at once. The ingest lease, not their revisions, keeps others off them."""
    if cursors:
        this = (_CURSORS.c.store == store.id) & (_CURSORS.c.name == bindparam("cursor"))
        txn.execute(delete(_CURSORS).where(this), [{"cursor": name} for name in cursors])
        rows = [{"name": name, "position": position} for name, position in cursors.items()]
        txn.execute(insert(_CURSORS).values(store=store.id, revision=1), rows)
