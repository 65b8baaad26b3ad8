"""What SOM has learned, as an object to save, load, draw and question."""

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from langchain_core.embeddings import Embeddings

from som_agents.core.concurrency import Step
from som_agents.core.errors import BadInput
from som_agents.core.text_files import read_text, replacing
from som_agents.graphs.som import causal_graph, drawing, rule_graph, storage
from som_agents.graphs.som.inference import Inferrer
from som_agents.graphs.som.intervention import Explanation, intervene, player_named
from som_agents.graphs.som.knowledge import GraphData, RuleSummary, hidden_nodes
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model
from som_agents.opponents.causal.opponent_model import OpponentModel as Current
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER
from som_agents.retrieval.examples import text_search

if TYPE_CHECKING:
    from networkx import DiGraph

_LARGEST_FILE = 200_000_000


class OpponentModel(Current):
    """A causal graph shared by all opponents, and each one's pool of examples and rule.

    It holds text and no vectors, so it works under any chat model and any embedder.

    Args:
        data: The content of a saved file. `load` and `from_memory` are the usual ways to make one.
        source: What to call it in an error.

    Example:
        >>> from som_agents import chat_model
        >>> from som_agents.games import GuessAverage
        >>> from som_agents.graphs import som
        >>> result = som(chat_model()).invoke({"view": GuessAverage().view("P1"), "task": "learn"})
        >>> OpponentModel.from_memory(result["memory"]).to_networkx().has_edge("last_target", "action")
        True
    """

    def __init__(self, data: Mapping[str, Any], *, source: str = "This opponent model") -> None:
        self.data = storage.checked(data, source)

    @classmethod
    def from_memory(cls, memory: Mapping[str, Any]) -> Self:
        """The model in the memory of a SOM agent that has run."""
        if not memory.get("som"):
            raise BadInput("This memory holds no opponent model: it is not that of a SOM agent that has run.")
        return cls(storage.from_memory(memory))

    def to_memory(self) -> dict[str, Any]:
        """The memory with which an agent starts from this model."""
        return storage.to_memory(deepcopy(self.data))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """A saved model, of this release or an earlier one."""
        text = read_text(path, max_bytes=_LARGEST_FILE)
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path} is damaged, or not an opponent model: it is not JSON ({error}).") from None
        return cls(data, source=str(path))

    def save(self, path: str | Path) -> None:
        """Write it as JSON. A failure leaves an earlier file as it was."""
        with replacing(path) as file:
            file.write(f"{storage.readable(self.data)}\n")

    @property
    def players(self) -> list[str]:
        """The opponents that it knows."""
        return list(self.data["rivals"])

    def explain(
        self,
        model: Model | None = None,
        *,
        player: str | None = None,
        set: Mapping[str, Any] | None = None,
        m: int = 3,
        embedder: str | Embeddings = DEFAULT_EMBEDDER,
    ) -> Explanation:
        """Predict an opponent as it was last seen, and again with the nodes in `set` fixed.

        With no `model`, only a rule or a fitted equation can predict.
        """
        inferrer = None if model is None else Inferrer(ModelClient.to(model), text_search(embedder), m, temperature=0)

        async def explain(_: None) -> Explanation:
            return await intervene(inferrer, self.data, player, set or {})

        explanation: Explanation = Step(explain).invoke(None)
        return explanation

    def rules(self, player: str | None = None) -> list[RuleSummary]:
        """The rules that `som(rules=True)` has found for this opponent, or for all, with their evidence and parts."""
        return self._graph(player).get("rules", [])

    def to_networkx(self, player: str | None = None) -> "DiGraph[str]":
        """The graph by which this opponent is predicted, or all are. Edges that have been measured have an "effect"."""
        drawn = self._graph(player)
        graph = causal_graph.to_digraph(drawn)
        for found in drawn.get("effects", []):
            if graph.has_edge(found["parent"], found["child"]):
                graph.edges[found["parent"], found["child"]]["effect"] = found["effect"]
        return graph

    def to_mermaid(self, player: str | None = None) -> str:
        """The same graph as a Mermaid flowchart."""
        return drawing.to_mermaid(self._graph(player))

    def to_svg(self, values: Mapping[str, Any] | None = None, *, player: str | None = None) -> str:
        """The drawing, with `values` under the nodes' names."""
        return drawing.to_svg(self._graph(player), values=values)

    def _graph(self, player: str | None) -> GraphData:
        return rule_graph.drawn(self.data, self.players if player is None else [player_named(self.data, player)])

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        pools = {name: len(rival["pool"]) for name, rival in self.data["rivals"].items()}
        hidden = hidden_nodes(self.data["graph"])
        return f"{type(self).__name__}(game={self.data['game']!r}, hidden={hidden}, pools={pools})"
