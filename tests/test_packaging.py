import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
NESTED = ("games", "graphs", "retrieval")


def imported_libraries(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_library_that_the_package_imports_is_a_declared_dependency():
    # The tests' environment holds far more than a user's, so running the code here cannot show a missing one.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    providers, undeclared = packages_distributions(), set()
    for folder in ("som_agents", *NESTED):
        for path in (ROOT / folder).rglob("*.py"):
            for library in set(imported_libraries(path)) - sys.stdlib_module_names - {"som_agents"}:
                if not declared & set(map(canonicalize_name, providers.get(library, []))):
                    undeclared.add((library, path.parent.relative_to(ROOT).as_posix()))
    assert undeclared == {("ray", "som_agents/arena/cluster")}


def test_a_wheel_holds_every_file_and_runs_beside_a_users_own_folders(tmp_path):
    source, site, project = (tmp_path / name for name in ("source", "site", "project"))
    # Without the links in som_agents/, as in a checkout on Windows.
    for folder in ("som_agents", *NESTED):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", *NESTED))
    files = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info" not in name}
        wheel.extractall(site)
    assert packed == {f"som_agents/{name.removeprefix('som_agents/')}" for name in files}

    for folder in NESTED:
        (project / folder).mkdir(parents=True)
        (project / folder / "__init__.py").write_text("raise SystemExit('the wrong package')")
    play = [
        sys.executable,
        "-m",
        "som_agents",
        "play",
        "guess-average",
        "--agent",
        "random",
        "--vs",
        "random",
        "--json",
    ]
    done = subprocess.run(
        play, cwd=project, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, check=True
    )
    assert json.loads(done.stdout)["cells"][0]["games"] == 1
