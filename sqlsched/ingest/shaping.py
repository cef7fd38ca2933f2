"""From parsed pieces to the rows that a store takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc

from sqlsched.ingest import records as steps
from sqlsched.ingest.fitting import EXTRA, Fitter
from sqlsched.ingest.formats.base import LINE, Piece
from sqlsched.ingest.options import Options
from sqlsched.ingest.records import Records, Rejects
from sqlsched.ingest.times import NoTimeColumn, is_time_name
from sqlsched.ingest.values import Calculator
from stores.columns import TIME, TIME_TYPE, find, fold
from stores.errors import Error
from stores.store import Store


@dataclass
class Shaper:
    """Shapes one batch, and keeps the account of what became of its records."""

    calculator: Calculator
    store: Store
    options: Options
    habits: dict[str, Any]  # of the store's earlier input: its time column, and its types
    notice: Callable[[str], None]
    rejects: Rejects = field(default_factory=list)
    columns: Mapping[str, str] = field(default_factory=dict)
    left_out: Any = field(default_factory=lambda: pa.chunked_array([], pa.int64()))
    withheld: int = 0

    def rows(self, pieces: Sequence[Piece]) -> Any:
        """A table with LINE, whose other columns cast to `columns`; None if there are no rows."""
        batch, extra = self._unpacked(pieces), None
        if batch and self.options.transform:
            batch, extra = self._transformed(batch, self.options.transform)
        if self.store.timed:
            batch = self._timed(batch)
        if not (batch := [records for records in batch if len(records.lines)]):
            return None
        fitter = Fitter(self.calculator, dict(self.store.columns), self.store.declared)
        table, self.columns = fitter.table(batch), fitter.columns
        return table if extra is None else self._with_extra(table, extra)

    def _unpacked(self, pieces: Sequence[Piece]) -> list[Records]:
        time = self.options.time_column or self.habits.get("time") or ""
        inputs = self.habits.get("columns", {})
        known = set(map(fold, [*self.store.columns, *inputs, time, time.partition(".")[0]]))
        batch = []
        for piece in pieces:
            records, rejects = steps.unpack(
                self.calculator, piece, lambda key: fold(key) in known or is_time_name(key)
            )
            self.rejects += rejects
            batch += [records] if len(records.lines) else []
        return batch

    def _with_times(self, batch: list[Records]) -> tuple[list[Records], str]:
        name = steps.time_column(batch, self.options, self.habits.get("time"))
        self.habits["time"] = name
        return [steps.with_time(self.calculator, each, name, self.options) for each in batch], name

    def _timed(self, batch: list[Records]) -> list[Records]:
        name = self.habits.get("time", TIME)
        if batch and batch[0].time is None:
            try:
                batch, name = self._with_times(batch)
            except NoTimeColumn as error:
                reason = str(error)
                self.rejects += [
                    (line, reason) for each in batch for line in each.lines.to_pylist()
                ]
                return []
        timed = []
        for records in batch:
            records, rejects = steps.drop_timeless(records, name, self.options)
            self.rejects += rejects
            is_wanted = name != TIME and find(self.store.declared, name)
            timed.append(records if is_wanted else steps.without(records, name))
        return timed

    def _transformed(self, batch: list[Records], text: str) -> tuple[list[Records], Any]:
        """The transform's output, and a table of LINE and the EXTRA that its input had."""
        from sqlsched.ingest.transforming import Transform  # late: it brings in the compiler

        transform = Transform.of(self.calculator, text)
        batch = self._with_input_times(batch, transform.names(TIME))
        types = dict(self.habits.get("columns", {}))
        fitter = Fitter(self.calculator, types, may_keep=transform.may_keep)
        table = fitter.table(batch)
        self.habits["columns"], self.withheld = types, fitter.dropped
        given = {TIME: TIME_TYPE} | types if TIME in table.column_names else types
        records, extra, rejects = transform.apply(table, given, self.notice)
        self.rejects += rejects
        accounted = pa.chunked_array(
            [*records.lines.chunks, pa.array([line for line, _ in rejects], pa.int64())]
        )
        self.left_out = table[LINE].filter(pc.invert(pc.is_in(table[LINE], accounted)))
        extras = None if extra is None else pa.table({LINE: records.lines, EXTRA: extra})
        if self.store.timed and TIME in records.fields.members:
            records = steps.without(
                steps.with_time(self.calculator, records, TIME, self.options), TIME
            )
        return [records], extras

    def _with_input_times(self, batch: list[Records], may_derive: bool) -> list[Records]:
        """Give the records their time if they have one before they are transformed."""
        try:
            timed, name = self._with_times(batch) if self.store.timed else (batch, "")
        except Error as error:
            if may_derive or isinstance(error, NoTimeColumn):
                return batch
            raise
        if not any(
            find(each.fields.members, key)
            for each in batch
            for key in (name, name.partition(".")[0])
        ):
            return batch
        return [steps.without(each, TIME) for each in timed]

    def _with_extra(self, table: Any, extras: Any) -> Any:
        extra = extras[EXTRA].take(pc.index_in(table[LINE], extras[LINE]))
        if EXTRA in table.column_names:
            both = "coalesce(json_merge_patch(v, w)::VARCHAR, v, w)"
            extra = self.calculator.column(both, v=extra, w=table[EXTRA])
            table = table.drop_columns(EXTRA)
        return table.append_column(EXTRA, extra)
