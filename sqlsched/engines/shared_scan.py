"""One pass over a source that leaves a summary, from which several jobs' SQL gives its answer."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, islice
from math import gcd

from sqlsched.algebra.questions import Offer, Question, Rewriter
from sqlsched.algebra.summaries import BUCKET_START, Summary, time_slot
from sqlsched.compiler import dates, fusability, tree
from sqlsched.compiler.names import LOG, Scope, point_at, resolve, store_relation
from sqlsched.engines.duckdb_engine import DuckDBEngine, cut_to
from sqlsched.engines.orders import Instance, Order, Recipe
from sqlsched.engines.runner import FUSED_MEMORY
from sqlsched.timing.durations import DAY
from sqlsched.timing.grains import Grain
from sqlsched.timing.moments import parse_zone
from sqlsched.timing.timetable import Timetable
from stores import columns, read
from stores.columns import TIME
from stores.database import Database
from stores.errors import QueryError
from stores.files import DataFile, Layout, Slice
from stores.quoting import identifier, literal
from stores.spans import Spans
from stores.storage import filesystem, stamp
from stores.write import staged

SAMPLE_ROWS = 100_000
MIN_REDUCTION = 10  # a summary pays if it has this many times fewer rows than its source
MAX_SAMPLINGS = 32
# Grouped in parts of this many rows, the groups stay in the processor's cache.
PART_ROWS = 2_000_000
_SAMPLED_WINDOWS = 16


@dataclass(frozen=True)
class _Reader:
    recipe: Recipe
    question: Question
    step: int  # divides the bounds of its windows and buckets


class SharedScan:
    """Made for one order. It serves the windows of other orders that lie in the same rows."""

    def __init__(self, order: Order) -> None:
        self._first = order
        self._rows = cut_to(order.inputs[0], order.instances)
        self._source = self._rows.store
        self._spans = self._rows.spans or Spans()
        self._step = 1
        self._taken: list[Recipe] = []
        self._recipes: dict[str, Recipe] = {}  # over the summary, by the original's text
        self._summary: Slice | None = None

    def took(self, recipe: Recipe) -> bool:
        """Whether the recipe was taken in. If the scan then failed, it is not to be tried again."""
        return recipe in self._taken

    def has_rows_for(self, recipe: Recipe) -> bool:
        return self._summary is not None and repr(recipe) in self._recipes

    def reaches(self, order: Order) -> bool:
        """Whether the order starts in the rows that this was made for, and these are unchanged."""
        first = order.instances[0]
        return order.inputs[0].store == self._source and self._spans.covers(first.start, first.end)

    def serving(self, order: Order) -> Order:
        """The order, or as many of its windows as lie in the summary, reading that instead."""
        instances = [each for each in order.instances if self._holds(each)]
        if not (
            self._summary and self.has_rows_for(order.recipe) and instances and self.reaches(order)
        ):
            return order
        recipe = self._recipes[repr(order.recipe)]
        return replace(order, recipe=recipe, instances=instances, inputs=[self._summary])

    def _holds(self, window: Instance) -> bool:
        aligned = not (window.start % self._step or window.end % self._step)
        return aligned and self._spans.covers(window.start, window.end)

    def compute(self, database: Database, peers: Sequence[tuple[Recipe, Timetable]]) -> None:
        """Leaves it serving no one, unless the first order and a peer gain."""
        order, start = self._first, self._spans.hull.start
        database.use_zone(order.recipe.zone)
        own = [bound for each in order.instances for bound in (each.start, each.end)]
        if not (first := self._reader(database, order.recipe, own)):
            return
        others: list[_Reader] = []
        for recipe, timetable in peers:
            windows = islice(timetable.ending_after(start), _SAMPLED_WINDOWS)
            bounds = [bound for each in windows for bound in (each.start, each.end)]
            others += filter(None, [self._reader(database, recipe, bounds)])
        database.storage.verify(self._rows.files)
        readers = self._worth_it(database, first, others) if others else []
        if len(readers) > 1:
            self._taken = [reader.recipe for reader in readers]
            self._write(database, readers)

    def _reader(self, database: Database, recipe: Recipe, bounds: list[int]) -> _Reader | None:
        every = {name: identifier(columns.fold(name)) for name in self._source.columns}
        del every[TIME]
        with suppress(QueryError):
            _, question = self._rewrite(database, recipe, every, by_dimensions=False)
            utc, whole = parse_zone("UTC"), gcd(DAY, *bounds)
            for step in (n for n in (whole, gcd(whole, 900), gcd(whole, 60), 1)):
                if all(map(Grain(step, "s", utc).nests_in, question.grains.values())):
                    return _Reader(recipe, question, step)
        return None

    def _rewrite(
        self, database: Database, recipe: Recipe, dimensions: dict[str, str], by_dimensions: bool
    ) -> tuple[str, Question]:
        root, source = tree.parse(database, recipe.sql or ""), self._source
        resolve(database, root, Scope({source.key: source}, recipe.views, log=recipe.source))
        dates.prefer_time_alias(root)
        if obstacle := fusability.obstacle(root):
            raise QueryError(obstacle)
        zone, question = parse_zone(recipe.zone), Question()
        offer = Offer(Summary(dimensions, []), source.columns, zone, True, True, by_dimensions)
        for select in reversed(tree.selects(root)):
            if select["from_table"].get("table_name") == store_relation(source):
                question.add(Rewriter(database, select, offer).rewrite())
                point_at(select["from_table"], LOG)
        if any(node.get("table_name") == store_relation(source) for node in tree.walk(root)):
            raise QueryError("it joins single rows")
        return tree.render(database, root), question

    def _worth_it(self, database: Database, first: _Reader, others: list[_Reader]) -> list[_Reader]:
        """The most readers whose dimensions together leave few groups, judged by a sample."""
        every = {name for reader in [first, *others] for name in reader.question.dimensions}
        names = ", ".join(map(identifier, [TIME, *every]))
        rows = read.select(database.storage, replace(self._rows, files=self._rows.files[:16]))
        verdicts: dict[tuple[int, frozenset[str]], bool] = {}
        with staged(database, f"SELECT {names} FROM ({rows}) LIMIT {SAMPLE_ROWS}") as sample:

            def pays(readers: list[_Reader]) -> bool:
                step = gcd(*(each.step for each in readers))
                keys = frozenset(name for each in readers for name in each.question.dimensions)
                if (step, keys) not in verdicts and len(verdicts) < MAX_SAMPLINGS:
                    key = ", ".join([time_slot(step), *map(identifier, keys)])
                    counts = f"SELECT count(*), count(DISTINCT hash({key})) FROM {sample}"
                    [(total, groups)] = database.run(counts)
                    verdicts[step, keys] = groups * MIN_REDUCTION <= total
                return verdicts.get((step, keys), False)

            if pays([first, *others]):
                return [first, *others]
            if not pays([first]):
                return []
            chosen = [first]
            for other in sorted(others, key=lambda each: len(each.question.dimensions)):
                chosen += [other] if pays([*chosen, other]) else []
            return chosen

    def _write(self, database: Database, readers: list[_Reader]) -> None:
        total, step = Question(), gcd(*(each.step for each in readers))
        dimensions = {k: v for each in readers for k, v in each.question.dimensions.items()}
        rewritten = {}
        for reader in readers:
            sql, question = self._rewrite(database, reader.recipe, dimensions, by_dimensions=True)
            rewritten[repr(reader.recipe)] = replace(reader.recipe, sql=sql, source=LOG, views={})
            total.add(question)
        scans = (read.select(database.storage, part) for part in _parts(self._rows))
        parts = " UNION ALL ".join(total.summary.by_time(rows, step) for rows in scans)
        query = f"SELECT {BUCKET_START} AS {TIME}, * FROM ({parts})"
        shown = dict(database.describe(query))
        store = replace(self._source, key=LOG, columns=shown)
        self._recipes = dict(self._faithful(database, readers, rewritten, Slice(store, [])))
        stored = {name: columns.stored_type(type_) for name, type_ in shown.items()}
        self._file = tempfile.NamedTemporaryFile(dir=database.setup.scratch)  # noqa: SIM115
        with database.limited_to(FUSED_MEMORY):
            [(count,)] = database.run(f"""
                COPY (SELECT {", ".join(columns.projection(stored, shown))} FROM ({query}))
                TO {literal(self._file.name)}
                (FORMAT parquet, COMPRESSION uncompressed, USE_TMP_FILE false)""")
        info = filesystem(self._file.name).info(self._file.name)
        file = DataFile(
            path=self._file.name,
            layout=Layout(stored),
            rows=count,
            bytes=info["size"],
            **self._spans.hull._asdict(),
            stamp=stamp(info),
            checksum=None,
            first_write=0,
            last_write=0,
        )
        self._step, self._summary = step, Slice(store, [file])

    def _faithful(
        self, database: Database, readers: list[_Reader], rewritten: dict[str, Recipe], empty: Slice
    ) -> Iterator[tuple[str, Recipe]]:
        """The rewritten recipes whose results have the columns of their originals."""
        window, source = self._first.instances[0], Slice(self._source, [])
        for recipe in (reader.recipe for reader in readers):
            with suppress(QueryError):
                new = rewritten[repr(recipe)]
                plain = DuckDBEngine(database, recipe, [source]).columns(window)
                if plain == DuckDBEngine(database, new, [empty]).columns(window):
                    yield repr(recipe), new


def _parts(rows: Slice) -> Iterator[Slice]:
    totals = zip(accumulate(file.rows for file in rows.files), rows.files, strict=True)
    for _, part in groupby(totals, key=lambda each: each[0] // PART_ROWS):
        yield replace(rows, files=[file for _, file in part])
