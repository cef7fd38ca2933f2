"""A batch into its store: rows, rejects and positions in one transaction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc
from sqlalchemy import delete, insert

from sqlsched import definitions
from sqlsched.home import Home
from sqlsched.ingest import positions
from sqlsched.ingest.batches import Chunk, Reject
from sqlsched.ingest.fitting import EXTRA, SOURCE
from sqlsched.ingest.formats.base import LINE
from sqlsched.ingest.options import Options
from sqlsched.ingest.positions import FILE, HABITS, LOG
from sqlsched.ingest.report import IngestReport
from sqlsched.ingest.segments import Segment
from sqlsched.ingest.shaping import Shaper
from sqlsched.ingest.values import Calculator
from sqlsched.timing.moments import parse_zone, to_datetime
from stores import columns, files, leases, read, store, tables
from stores.columns import INSTANCE, ORIGIN, TIME, TIME_TYPE
from stores.commit import Change, commit
from stores.errors import Conflict, Error, Stopped, StorageError
from stores.store import Store
from stores.write import Writer, staged

CAUSE = "ingest"
ATTEMPTS = 10
WITHHELD = "(not kept, because the store has a TRANSFORM)"
UNFINISHED = "; the record may be unfinished, and is read again if its file grows"


@dataclass
class Committer:
    home: Home
    name: str
    options: Options
    store: Store | None
    proven: set[str]  # the keys of the logs of which a record has parsed
    report: IngestReport
    errors: dict[str, str] = field(default_factory=dict)  # by source
    failed: dict[str, str] = field(default_factory=dict)  # by log
    _told: set[str] = field(default_factory=set)

    def load(self, chunks: Sequence[Chunk]) -> None:
        """Load parsed segments. If they fail together, find out which files are to blame."""
        batch = Chunk.join(chunks)
        if any(segment.position.key in self.failed for segment in batch.segments):
            return self._load_again(batch.segments)
        try:
            return self._commit_despite_conflicts(batch)
        except (StorageError, Stopped, Conflict):
            raise
        except Error as error:
            by_file = [list(run) for _, run in groupby(batch.segments, lambda each: each.source)]
            if len(by_file) == 1:
                self.failed[batch.segments[0].position.key] = str(error)
                return self._load_again(batch.segments)
        for half in by_file[: len(by_file) // 2], by_file[len(by_file) // 2 :]:
            self._load_again([segment for run in half for segment in run])
        return None

    def _load_again(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            if error := self.failed.get(segment.position.key):
                self.errors.setdefault(segment.source.name, error)
        if left := [segment for segment in segments if segment.position.key not in self.failed]:
            self.load([Chunk.parse([each], self.options.line_encoding) for each in left])

    def _commit_despite_conflicts(self, batch: Chunk) -> None:
        for _ in range(ATTEMPTS - 1):
            try:
                return self._commit(batch)
            except Conflict:
                continue
        return self._commit(batch)

    def _commit(self, batch: Chunk) -> None:
        catalog, now = self.home.catalog, self.home.clock.now()
        with leases.holding(catalog, now) as lease, self.home.database() as database:
            target, habits = self._snapshot()
            calculator = Calculator(database, parse_zone(self.options.timezone))
            shaper = Shaper(calculator, target, self.options, habits, self._notice)
            table = shaper.rows(batch.pieces)
            rejects = list(
                batch.located([*batch.rejects, *shaper.rejects], self.options.line_encoding)
            )
            parsed = [shaper.left_out, *([table[LINE]] if table else [])]
            proven = self._prove(batch, parsed, rejects)
            if self.store is None:
                with catalog.write() as txn:
                    target = self.store = definitions.ensure_logstore(txn, self.name, now)
            writer = Writer(database, target, lease.write)
            undone = [segment for segment in batch.segments if segment.undo]
            changes = [self._undo(writer, undone)] if undone else []
            if table:
                changes.append(_append(writer, calculator, batch, table, shaper.columns))
            with catalog.write() as txn:
                if store.with_id(txn, target.id) is None:
                    raise Conflict(f"{self.name} was dropped during the ingest")
                if changes:
                    commit(txn, lease, changes, CAUSE, now)
                self._record_rejects(txn, target, undone, rejects, now)
                positions.write(txn, target, _cursors(batch.segments, proven) | {HABITS: habits})
        self.proven = proven
        self.report += self._account(table, rejects, shaper)

    def _snapshot(self) -> tuple[Store, dict[str, Any]]:
        if self.store is None:
            return Store(
                0, self.name.lower(), self.name, True, {TIME: TIME_TYPE}, (TIME,), 0, 0
            ), {}
        with self.home.catalog.read() as txn:
            if (current := store.with_id(txn, self.store.id)) is None:
                raise Conflict(f"{self.name} was dropped during the ingest")
            return current, positions.read(txn, current, HABITS).get("", {})

    def _prove(self, batch: Chunk, parsed: Iterable[Any], rejects: Sequence[Reject]) -> set[str]:
        """The logs of which a record has parsed. A new one with only rejects is an error."""
        found = (
            pc.unique(batch.segment_numbers(lines)).to_pylist() for lines in parsed if len(lines)
        )
        proven = self.proven | {
            batch.segments[n].position.key for numbers in found for n in numbers
        }
        for reject in rejects:
            if reject.segment.position.key not in proven:
                shown = "" if self.options.transform else f"\n  {reject.text[:200]!r}"
                raise Error(f"no record could be read; line {reject.line}: {reject.reason}{shown}")
        return proven

    def _undo(self, writer: Writer, segments: Sequence[Segment]) -> Change:
        """Remove the rows that were made of records which have since grown."""
        tags = [segment.undo.tag for segment in segments if segment.undo]
        first, last = tables.files.c.first_instance, tables.files.c.last_instance
        with self.home.catalog.read() as txn:
            near = tables.files.c.producer.is_(None), first <= max(tags), last >= min(tags)
            holding = files.live(txn, writer.store, *near)
        condition = f"{INSTANCE} IN ({', '.join(map(str, tags))})"

        def holds(file: files.DataFile) -> bool:
            rows = read.select_files(self.home.storage, [file], ORIGIN)
            return bool(writer.database.run(f"SELECT 1 FROM ({rows}) WHERE {condition} LIMIT 1"))

        if not (holding := list(filter(holds, holding))):
            return Change(writer.store)
        with staged(writer.database, read.nothing(writer.store.columns)) as nothing:
            return writer.replace(holding, condition, nothing)

    def _record_rejects(
        self,
        txn: Any,
        target: Store,
        undone: Sequence[Segment],
        rejects: Sequence[Reject],
        now: float,
    ) -> None:
        kept = tables.rejects.c
        for segment in undone:
            assert segment.undo
            this = (kept.store == target.id) & (kept.source == segment.undo.source)
            recent = (kept.at >= segment.undo.since) & (kept.line > segment.position.lines)
            txn.execute(
                delete(tables.rejects).where(this, recent, kept.reason.endswith(UNFINISHED))
            )
        rows = [
            {
                "source": reject.segment.source.name,
                "line": reject.line,
                "reason": reject.reason + (UNFINISHED if reject.segment.tag else ""),
                "text": WITHHELD if self.options.transform else reject.text,
            }
            for reject in rejects
        ]
        if rows:
            txn.execute(insert(tables.rejects).values(store=target.id, at=now), rows)

    def _account(self, table: Any, rejects: Sequence[Reject], shaper: Shaper) -> IngestReport:
        names = table.column_names if table else ()
        hull = pc.min_max(table[TIME]).values() if TIME in names else (None, None)
        start, end = (time and to_datetime(0) + timedelta(microseconds=time.value) for time in hull)
        return IngestReport(
            self.name,
            rows=len(table or ()),
            rejects=len(rejects),
            start=start,
            end=end,
            misfits=pc.count(table[EXTRA]).as_py() if EXTRA in names else 0,
            filtered=len(shaper.left_out),
            withheld=shaper.withheld,
        )

    def _notice(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self.home.observer.notice(message)


def _append(writer: Writer, calculator: Calculator, batch: Chunk, table: Any, types: Any) -> Change:
    segments = batch.segment_numbers(table[LINE]).combine_chunks()
    types = dict(types) | ({EXTRA: "JSON"} if EXTRA in table.column_names else {})
    if writer.store.timed:
        names = pa.array([segment.source.name for segment in batch.segments])
        table = table.append_column(SOURCE, pa.DictionaryArray.from_arrays(segments, names))
        types[SOURCE] = "VARCHAR"
    if any(tags := [segment.tag for segment in batch.segments]):
        table = table.append_column(INSTANCE, pa.array(tags, pa.int64()).take(segments))
        types[INSTANCE] = ORIGIN[INSTANCE]
    items = columns.projection(types, dict.fromkeys(table.column_names, ""))
    with calculator.view(table) as view:
        return writer.append_table(f"(SELECT {', '.join(items)} FROM {view})")


def _cursors(segments: Iterable[Segment], proven: set[str]) -> dict[str, Any]:
    cursors: dict[str, Any] = {}
    for segment in segments:
        if segment.source.stamp:
            key = segment.position.key
            cursors[LOG + key] = vars(segment.position) | {"proven": key in proven}
            if segment.is_last:
                cursors[FILE + segment.source.name] = {"version": segment.source.version}
    return cursors
