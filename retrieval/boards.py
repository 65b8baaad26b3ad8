"""A game's database of solved positions, searched by cosine similarity (Equations 8 to 11)."""

import json
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import checks_options
from som_agents.games.game import Game, Vector, game_of
from som_agents.games.scripted import Script, random_move
from som_agents.games.view import View
from som_agents.retrieval.encoder import trained_encoder
from som_agents.retrieval.index import CosineIndex, Floats

Encoding = Literal["symmetric", "paper", "raw"]
"""`symmetric` encodes one-hot cells, and stores every turned and mirrored form of each position.
`paper` encodes the cells' numbers as they are. `raw` compares those numbers with no encoder."""
DatabaseSeed = Annotated[int, Field(ge=0, le=1_000_000_000)]
Databases = Annotated[int, Field(ge=1, le=20)]

DATABASES = 5
_LATENT_SHARE = 0.9
_building = threading.Lock()


class Neighbour(NamedTuple):
    vector: Vector
    action: Any
    similarity: float


class BoardStore:
    def __init__(self, game: type[Game], encoding: Encoding, seed: int, examples: str = "") -> None:
        self._game, self._encoding = game, encoding
        solved = [(tuple(vector), move) for vector, move in json.loads(examples)] if examples else game.solved(seed)
        if not solved:
            raise BadInput(f"{game.name} has no solved positions to retrieve.")
        if encoding == "symmetric":
            solved = [form for position in solved for form in game.symmetries(*position)]
        self.moves: dict[Vector, Any] = {}
        for vector, action in solved:
            self.moves.setdefault(vector, action)
        self._vectors = list(self.moves)
        self._values = np.arange(np.max(self._vectors) + 1)
        inputs = self._inputs(self._vectors)
        self._encoder = None
        if encoding != "raw":
            labels: dict[str, int] = {}
            moves = [labels.setdefault(repr(action), len(labels)) for action in self.moves.values()]
            latent = max(1, int(_LATENT_SHARE * inputs.shape[1]))
            title = f"Training the {encoding} encoder on {game.name} database {seed}"
            self._encoder = trained_encoder(inputs, moves, latent, seed, title)
        self._index = CosineIndex(self.encode(self._vectors))

    def search(self, view: View, k: int) -> list[Neighbour]:
        """The `k` nearest positions whose move is legal in the view, or all there are. Nearest first."""
        position = self._game.vector(view)
        if len(position) != len(self._vectors[0]):
            raise BadInput(f"The examples have {len(self._vectors[0])} cells, and this position has {len(position)}.")
        query, reach = self.encode([position])[0], 8 * k
        while True:
            hits = [(self._vectors[row], similarity) for row, similarity in self._index.search(query, reach)]
            found = [Neighbour(v, self.moves[v], s) for v, s in hits if view.legal.allows(self.moves[v])]
            if len(found) >= k or reach >= len(self._vectors):
                return found[:k]
            reach *= 8

    def encode(self, vectors: list[Vector]) -> Floats:
        """The positions' rows in the space that is searched."""
        inputs = self._inputs(vectors)
        return self._encoder(inputs) if self._encoder else inputs

    def _inputs(self, vectors: list[Vector]) -> Floats:
        numbers = np.array(vectors)
        if self._encoding == "symmetric":
            numbers = (numbers[:, :, None] == self._values).reshape(len(numbers), -1)
        return numbers.astype(np.float32)


def as_examples(examples: Sequence[tuple[Any, Any]]) -> str:
    """A user's solved positions as JSON, by which their store is cached. Each is a view or a vector, and a move."""
    solved = []
    for number, (position, move) in enumerate(examples, 1):
        if isinstance(position, Mapping):
            view = View.of(position)
            require_database(view, has_examples=True)
            position, move = game_of(view).vector(view), view.legal.check(move)
        if not isinstance(position, list | tuple) or not all(type(cell) is int and cell >= 0 for cell in position):
            raise BadInput(f"The position of example {number} must be a view, or a vector of whole numbers from 0.")
        solved.append((position, move))
    if len({len(position) for position, _ in solved}) > 1:
        raise BadInput("The examples' positions must all have the same number of cells.")
    return json.dumps(solved) if solved else ""


def require_database(view: View, *, has_examples: bool = False) -> None:
    hooks = ("vector", "depict") if has_examples else ("vector", "solved", "depict")
    if missing := [hook for hook in hooks if not game_of(view).offers(hook)]:
        name = view["game"] or "this view"
        raise BadInput(f"Retrieval needs solved positions, and {name} has none (it lacks {', '.join(missing)}).")


def store_for(view: View, encoding: Encoding, first_seed: int, count: int, examples: str = "") -> BoardStore:
    """The store for this game. Games 1, 2, … take turns with `count` databases, seeded from `first_seed` up."""
    require_database(view, has_examples=bool(examples))
    number = view["episode"] if isinstance(view["episode"], int) and not examples else 1
    with _building:
        return _store(game_of(view), encoding, first_seed + max(0, number - 1) % count, examples)


_store = lru_cache(maxsize=64)(BoardStore)


@checks_options
def nearest(*, encoder: Encoding = "symmetric", database: DatabaseSeed = 0, databases: Databases = DATABASES) -> Script:
    """Copies the move of the nearest stored board: retrieval with no model."""

    def play(view: View, seed: int) -> Any:
        found = store_for(view, encoder, database, databases).search(view, 1)
        return found[0].action if found else random_move(view, seed)

    return play
