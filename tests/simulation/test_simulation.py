import pytest

from simulation import every_step
from simulation.machine import simulate
from simulation.processes import Crash, hosting
from sqlsched import retention
from sqlsched.jobs import owed
from stores import files, storage


@pytest.fixture
def host():
    with hosting() as opened:
        yield opened


def test_random_histories_converge(host):
    assert simulate(host, histories=30, seed_=0) >= 25
    assert {kind for kind, _ in host.struck} == {"Crash", "Hiccup", "Meanwhile"}


def test_a_crash_at_a_sample_of_steps_loses_and_doubles_nothing(host):
    sample = every_step.places(host)[::13]
    for index, step in sample:
        every_step.play(host, index, Crash(step))
    assert host.struck.total() == len(sample)


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (owed, "late", lambda *_: owed.Late()),
        (files, "owned_by", lambda *_: []),
        (retention, "cutoff", lambda _definition, now: int(now) - 60),
        (storage, "sync", lambda _path: None),
    ],
)
def test_the_oracle_notices_a_broken_product(host, owner, name, broken):
    host.monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError):
        every_step.play(host)
