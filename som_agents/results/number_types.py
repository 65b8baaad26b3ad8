"""Finds the cells whose local model ran in more than one number type, as it may when free memory changes."""

from collections import defaultdict
from collections.abc import Iterator

from som_agents.results.store import Store

# Seat -1 holds the calls of games that began again.
_USED = """
SELECT DISTINCT calls.model, cell, json_extract(reply, '$.sent.dtype') AS dtype
FROM calls JOIN matches ON id = match WHERE seat >= 0 AND instr(reply, '"dtype"') AND dtype IS NOT NULL ORDER BY 1
"""


def mixed_number_types(store: Store) -> Iterator[tuple[str, str]]:
    """Each such cell's id, with a warning."""
    used: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for model, cell, dtype in store.rows(_USED):
        used[model][cell].add(dtype)
    for model, cells in used.items():
        in_run = set().union(*cells.values())
        for cell, own in cells.items() if len(in_run) > 1 else ():
            elsewhere = f" here and in {_listed(in_run - own)} in other cells" if len(own) == 1 else ""
            yield (
                cell,
                f"The model {model} ran in {_listed(own)}{elsewhere}, which changes some answers. "
                "To avoid that, give it one dtype in a new run.",
            )


def _listed(dtypes: set[str]) -> str:
    return " and ".join(sorted(dtypes))
