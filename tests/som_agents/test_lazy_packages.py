import sys
from importlib import import_module

import pytest

from som_agents.core import lazy_packages


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Imports a package with this `__init__.py`, as the command would."""
    (folder := tmp_path / "some_sdk").mkdir()
    for name in ("one", "two"):
        (folder / f"{name}.py").write_text(f"{name.upper()} = {name} = {name!r}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(lazy_packages, "PACKAGES", ("some_sdk",))
    lazy_packages.import_lazily()

    def imported(source):
        (folder / "__init__.py").write_text(source)
        return import_module("some_sdk")

    yield imported
    for name in [name for name in sys.modules if name.startswith("some_sdk")]:
        del sys.modules[name]


def test_a_name_is_imported_when_it_is_first_used(package):
    sdk = package('"""An SDK."""\nfrom .one import ONE as FIRST\nfrom some_sdk.two import TWO\n__version__ = "1"')
    assert (sdk.FIRST, sdk.__version__, sdk.__all__) == ("one", "1", ["FIRST", "TWO"])
    assert "some_sdk.two" not in sys.modules
    assert sdk.two.TWO == sdk.TWO == "two" and not hasattr(sdk, "THREE")


@pytest.mark.parametrize(
    "line", ["from .one import *", "from .one import one", "from . import one", "X = TWO", "if TWO: X = 1"]
)
def test_a_package_that_does_more_than_list_names_is_imported_as_it_is(line, package):
    package(f"from .two import TWO\n{line}")
    assert "some_sdk.two" in sys.modules
