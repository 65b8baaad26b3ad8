from contextlib import ExitStack

import pytest

from som_agents.llm.providers import PROFILES
from tests.support import wires
from tests.support.wire_server import WireServer


def pytest_itemcollected(item):
    """Each further provider's package takes seconds to import, so its cases are slow."""
    from tests.providers.test_conformance import OTHER_MODELS, PROVIDERS

    name = item.callspec.params.get("name") if hasattr(item, "callspec") else None
    if name in PROVIDERS | OTHER_MODELS and (PROVIDERS | OTHER_MODELS)[name][0] is not wires.Chat:
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def serve(monkeypatch, quick_retries):
    """Starts a loopback server for a wire format."""
    # Drawing a report for each of these many short runs would take most of their time.
    monkeypatch.setattr("som_agents.arena.runner.write_report", lambda *_: None)
    for kind in PROFILES.values():
        for variable in (*kind.key_variables, *kind.url_variables, *kind.other_variables):
            monkeypatch.delenv(variable, raising=False)
    with ExitStack() as servers:

        def start(wire, script=None):
            if type(wire).__name__ in ("Chat", "Responses"):
                monkeypatch.setattr("som_agents.llm.providers.OWN_HOST", "127.0.0.1")
            server = servers.enter_context(WireServer(wire, monkeypatch))
            server.script = script
            return server

        yield start
