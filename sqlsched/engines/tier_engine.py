"""A rollup tier's windows: one row of states for each window and combination of dimensions."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from sqlsched.algebra.summaries import Summary
from sqlsched.engines.duckdb_engine import cut_to
from sqlsched.engines.fusion import Numbering
from sqlsched.engines.orders import Instance, Recipe
from stores import read
from stores.columns import INSTANCE
from stores.database import Database
from stores.files import Slice
from stores.write import staged

# The oldest version of the rollup that a row was built by, which tells the columns that it lacks.
VERSION = "__version__"


class TierEngine:
    obstacle: str | None = None

    def __init__(self, database: Database, recipe: Recipe, inputs: Sequence[Slice]) -> None:
        assert recipe.tier
        # Like queries, which compute the same states from raw rows. The zone only places windows.
        database.use_zone("UTC")
        self._database = database
        self._tier = recipe.tier
        [self._rows] = inputs

    def stage(self, instances: Sequence[Instance]) -> AbstractContextManager[str]:
        return staged(self._database, self._query(instances))

    def columns(self, instance: Instance) -> list[tuple[str, str]]:
        return self._database.describe(self._query([instance]))[1:]

    def _query(self, instances: Sequence[Instance]) -> str:
        rows = read.select(self._database.storage, cut_to(self._rows, instances))
        numbering = Numbering.of(instances)
        numbered = numbering.over_windows(numbering.cut(rows))
        summary, keys = Summary.load(self._tier["summary"]), {INSTANCE: INSTANCE}
        if self._tier["merges"]:
            return summary.of_states(numbered, keys, [f"min({VERSION}) AS {VERSION}"])
        states = summary.of_rows(numbered, keys)
        return f"SELECT *, {self._tier['version']} AS {VERSION} FROM ({states})"
