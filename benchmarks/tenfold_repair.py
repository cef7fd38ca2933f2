"""The same repair at ten times the history. It should cost no more, give or take a tenth."""

from functools import partial

from benchmarks import repair, tenfold, workload

prepare = tenfold.prepare
run = partial(repair.run, (workload.DAYS, tenfold.DAYS))
