"""The five shapes of query at ten times the history."""

from functools import partial

from benchmarks import shapes, tenfold, workload

prepare = partial(workload.logs, tenfold.DAYS)
run = partial(shapes.run, tenfold.DAYS, repeats=1)
