import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from support import Cli, FakeClock, at

import sqlsched

settings.register_profile(
    "long", deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
# Shrinking a failure can take minutes, so it is left to the long profile.
settings.register_profile(
    "quick", settings.get_profile("long"), derandomize=True, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def no_ambient_workspace(monkeypatch):
    monkeypatch.delenv("SQLSCHED_HOME", raising=False)


@pytest.fixture
def clock():
    return FakeClock(at("2026-03-10 00:00"))


@pytest.fixture
def workspace(tmp_path, clock):
    with sqlsched.connect(tmp_path / "home", clock=clock) as opened:
        yield opened


@pytest.fixture
def cli(tmp_path):
    """Real processes, on the real clock, in the same folder as `workspace`."""
    return Cli(tmp_path)
