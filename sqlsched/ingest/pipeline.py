"""Reading, parsing and committing, overlapped, with a bounded amount of input in memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from sqlsched.home import Home
from sqlsched.ingest.batches import Chunk
from sqlsched.ingest.committing import Committer
from sqlsched.ingest.positions import Position, Positions
from sqlsched.ingest.reading import TABLE_ROWS, Reader, table_segment
from sqlsched.ingest.segments import Segment
from sqlsched.ingest.sources import Source
from stores.errors import Error

CHUNK_BYTES = 3 << 20  # parsed in one go
BATCH_BYTES = 64 << 20  # committed in one go
MAX_PARSERS = 8


def run(home: Home, committer: Committer, known: Positions, sources: Sequence[Any]) -> None:
    encoding = committer.options.line_encoding
    threads = min(home.settings.threads or os.cpu_count() or 1, MAX_PARSERS)
    parsers, writer = ThreadPoolExecutor(threads), ThreadPoolExecutor(1)
    committing: Future[None] | None = None
    batch: list[Future[Chunk]] = []
    size = 0

    def commit(chunks: list[Future[Chunk]]) -> Future[None]:
        if committing:
            committing.result()
        return writer.submit(lambda: committer.load([chunk.result() for chunk in chunks]))

    try:
        for segments in _chunks(_segments(home, committer, known, sources)):
            # A tail can be taken back only once it has been committed.
            if segments[0].undo and batch:
                committing, batch, size = commit(batch), [], 0
            batch.append(parsers.submit(Chunk.parse, segments, encoding))
            size += sum(segment.size for segment in segments)
            if size >= BATCH_BYTES or segments[-1].is_urgent:
                committing, batch, size = commit(batch), [], 0
        if committing := commit(batch) if batch else committing:
            committing.result()
    finally:
        writer.shutdown()
        parsers.shutdown(cancel_futures=True)


def _chunks(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    chunk: list[Segment] = []
    size = 0
    for segment in segments:
        if segment.undo and chunk:
            yield chunk
            chunk, size = [], 0
        chunk.append(segment)
        size += segment.size
        if size >= CHUNK_BYTES or segment.is_urgent:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _segments(
    home: Home, committer: Committer, known: Positions, sources: Sequence[Any]
) -> Iterator[Segment]:
    reader = Reader(home, committer.options, known)
    task = f"ingest {committer.name}"
    for done, source in enumerate(sources):
        if not isinstance(source, Source):
            yield from _frame_segments(source, home.clock.now())
            continue
        home.observer.progress(task, done, len(sources))
        try:
            for segment in reader.segments(source):
                yield segment
                if segment.position.key in committer.failed:
                    break
        except Error as error:
            committer.errors.setdefault(source.name, str(error))
        except OSError as error:
            committer.errors.setdefault(source.name, error.strerror or str(error))
    home.observer.progress(task, len(sources), len(sources))


def _frame_segments(frame: Any, now: float) -> Iterator[Segment]:
    source = Source(f"<{type(frame).__name__}>", now)
    position, table = Position(source.name), pa.table(frame)
    for start in range(0, len(table), TABLE_ROWS):
        yield (segment := table_segment(source, position, table[start : start + TABLE_ROWS]))
        position = segment.position
