"""Signs of an outside compaction, which for a while leaves the same rows in two files."""

from bisect import bisect_left
from collections.abc import Iterable

from stores.files import DataFile


class Neighbours:
    """The files that a store already has, by time."""

    def __init__(self, known: Iterable[DataFile]) -> None:
        self._files = sorted((file for file in known if file.rows), key=lambda file: file.start)
        self._starts = [file.start for file in self._files]

    def parts_of(self, new: DataFile) -> list[DataFile]:
        """Two or more files that together have just the new one's range and number of rows."""
        first, end = bisect_left(self._starts, new.start), bisect_left(self._starts, new.end)
        if end - first < 2 or self._starts[first] != new.start:
            return []
        within = [
            file for file in self._files[first:end] if file.end <= new.end and file.rows < new.rows
        ]
        beside = [file for file in within if _folder(file) == _folder(new)]
        for parts in within, beside:
            if sum(file.rows for file in parts) == new.rows:
                return parts if max(file.end for file in parts) == new.end else []
        return []


def _folder(file: DataFile) -> str:
    return file.path.rpartition("/")[0]
