import itertools
import json

import pytest

from sqlsched.ingest import pipeline, segments


@pytest.fixture
def load(workspace, tmp_path):
    """Ingest text, bytes or a list of JSON records as a new file, into the store `s`."""
    numbers = itertools.count()

    def load(content, store="s", fails=False, **options):
        if isinstance(content, list):
            content = "".join(json.dumps({"ts": 1748779200} | each) + "\n" for each in content)
        path = tmp_path / f"input-{next(numbers)}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        report = workspace.ingest(store, path, **options)
        assert bool(report.errors) == fails, report.errors
        return report

    return load


@pytest.fixture
def small_batches(monkeypatch):
    """A few hundred bytes go through as many segments, chunks and commits as a large file does."""
    monkeypatch.setattr(segments, "READ_BYTES", 200)
    monkeypatch.setattr(pipeline, "CHUNK_BYTES", 300)
    monkeypatch.setattr(pipeline, "BATCH_BYTES", 3000)
