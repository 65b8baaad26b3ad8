import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
NESTED = ("games", "graphs", "retrieval")


def test_a_clone_without_symbolic_links_imports_from_inside(tmp_path):
    for folder in ("som_agents", *NESTED):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", *NESTED))
    for folder in NESTED:
        # What git writes for a link with core.symlinks=false.
        (tmp_path / "som_agents" / folder).write_text(f"../{folder}")
    program = (
        "from importlib.util import find_spec; from som_agents.games import View\n"
        f"for name in {NESTED}: print(find_spec('som_agents.' + name).origin)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    found = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert found.splitlines() == [str(tmp_path / folder / "__init__.py") for folder in NESTED]
