"""Spans and bitmaps against plain sets of seconds."""

from collections import Counter
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from stores.occupancy import Histogram, Seconds
from stores.spans import Spans

seeded = settings(derandomize=True, deadline=None)
second = st.integers(-30, 30)
pairs = st.lists(st.tuples(second, second), max_size=8)
span = st.tuples(second, st.integers(1, 30)).map(lambda drawn: (drawn[0], sum(drawn)))


def members(spans):
    return {time for start, end in spans for time in range(start, end)}


@seeded
@given(pairs, pairs, span)
def test_spans_act_as_sets(left, right, probe):
    spans, held, asked = Spans(left) | Spans(right), members(left + right), members([probe])
    assert members(spans) == held
    assert all(one.end < other.start for one, other in pairwise(spans))
    assert spans.overlaps(*probe) == bool(held & asked)
    assert spans.covers(*probe) == (asked <= held)
    assert members(spans.gaps(*probe)) == asked - held
    assert set(Seconds.filling(spans)) == held


@seeded
@given(st.sets(second, min_size=1), st.sets(second), span)
def test_seconds_act_as_sets(left, right, probe):
    seconds = Seconds.load(Seconds.union([Seconds.of(left), Seconds.of(right)]).dump())
    held, start = left | right, probe[0]
    assert list(seconds) == sorted(held)
    assert seconds.hull == (min(held), max(held) + 1)
    assert seconds.overlaps(*probe) == bool(held & members([probe]))
    assert seconds.first_from(start) == min((time for time in held if time >= start), default=None)
    assert Seconds.of(left).meets(Seconds.of(right)) == bool(left & right)
    assert members(seconds.stretches(3)) <= members((time, time + 3) for time in held)
    assert members(seconds.stretches(3)) >= held


@seeded
@given(st.lists(second), span)
def test_a_histogram_counts_the_rows_of_any_span(times, probe):
    counts = Counter(sorted(times))
    made = Histogram.of(counts.keys(), counts.values())
    loaded = Histogram.load(made.seconds.dump(), made.dump_counts())
    assert loaded.rows(*probe) == sum(probe[0] <= time < probe[1] for time in times)
