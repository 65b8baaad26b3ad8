from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.models import TINY_MODEL

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
SHORTENED = f"MODEL, ROUNDS, HIDDEN_NODES, BOARDS, WEEKS = {TINY_MODEL!r}, 1, 1, 2, 5"

every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.mark.slow
@every_notebook
def test_it_runs_shortened_on_the_real_model(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source += f"\n{SHORTENED}"
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert [cell for cell in notebook.cells if cell.cell_type == "code"][-1].outputs


@every_notebook
def test_it_is_stored_with_its_outputs_and_is_small(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not [output for cell in cells for output in cell.outputs if output.output_type == "error"]
    assert path.stat().st_size < 300_000
