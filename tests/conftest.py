import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# LangGraph reads this when it is imported.
os.environ["LANGGRAPH_STRICT_MSGPACK"] = "true"
# OpenMP reads this when torch is imported; without it, a busy machine slows the local model tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
os.environ.setdefault("SOM_CACHE", str(Path(tempfile.gettempdir()) / "som-agents-tests"))
for variable in ("SOM_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL", "LANGSMITH_TRACING"):
    os.environ.pop(variable, None)

# A run started in the background ignores Ctrl-C, and would hand that on to the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# With torch and the providers loaded, Python would spend much of its time walking their objects for cycles.
gc.set_threshold(100_000)

# Begun last, one of these would keep a worker busy long after the others had finished.
LONG_FILES = ("test_notebooks", "test_ray", "test_overview", "test_replay", "test_examples", "test_studio", "test_cli")


def pytest_configure(config):
    config.option.loadscopereorder = False  # Or xdist begins with the files that have the most tests.


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONG_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    gc.freeze()


@pytest.fixture
def server():
    from tests.support.server import FakeServer

    with FakeServer() as running:
        yield running


@pytest.fixture
def no_report(monkeypatch):
    """Its charts cost more than a small run does."""
    monkeypatch.setattr("som_agents.arena.runner.write_report", lambda results: None)


@pytest.fixture
def no_charts(monkeypatch):
    """The report is still written, but for its dearest part."""
    monkeypatch.setattr("som_agents.results.charts.Charts.worth_showing", lambda self: [])


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("som_agents.llm.transport.FIRST_WAIT", 0.001)


@pytest.fixture
def newcomer(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOM_MODEL", "openai:stand-in")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
