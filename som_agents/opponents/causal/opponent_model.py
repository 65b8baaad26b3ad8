"""What SOM has learned, as an object to save, load, draw and question."""

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from langchain_core.embeddings import Embeddings
from pydantic import TypeAdapter, ValidationError

from som_agents.core.concurrency import run_blocking
from som_agents.core.errors import BadInput, unknown
from som_agents.core.text_files import read_text, replacing
from som_agents.games.formula import Formula
from som_agents.games.spaces import Space
from som_agents.llm import ModelClient
from som_agents.llm.moves import Model
from som_agents.opponents.causal import drawing, graph, migrations, rule_graph
from som_agents.opponents.causal.inference import Inferrer, TableInferrer
from som_agents.opponents.causal.intervention import Explanation, intervene
from som_agents.opponents.causal.knowledge import FORMAT, LEARNED, GraphData, Knowledge, RuleSummary
from som_agents.opponents.learned.learned import is_learned
from som_agents.opponents.rules.forecaster import table
from som_agents.retrieval.embedder import DEFAULT_EMBEDDER
from som_agents.retrieval.examples import text_search

if TYPE_CHECKING:
    from networkx import DiGraph

_LARGEST_FILE, _MOST_PLAYERS_NAMED = 200_000_000, 50
_BESIDE = (LEARNED, "fitted")


class OpponentModel:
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
        self.data: Any = _checked(data, source)

    @classmethod
    def from_memory(cls, memory: Mapping[str, Any]) -> Self:
        """The model in the memory of a SOM agent that has run."""
        if memory.get(LEARNED) and not memory.get("som"):
            return cls._read(memory[LEARNED], "This memory")
        if not memory.get("som"):
            raise BadInput("This memory holds no opponent model: it is not that of a SOM agent that has run.")
        return cls({**memory["som"], **{key: memory[key] for key in _BESIDE if memory.get(key)}})

    def to_memory(self) -> dict[str, Any]:
        """The memory with which an agent starts from this model."""
        own = deepcopy(self.data)
        return {key: own.pop(key) for key in _BESIDE if key in own} | {"som": own}

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """A saved model, of this release or an earlier one. One that `learn` made opens as a `LearnedModel`."""
        text = read_text(path, max_bytes=_LARGEST_FILE)
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path} is damaged, or not an opponent model: it is not JSON ({error}).") from None
        return cls._read(data, str(path))

    @classmethod
    def _read(cls, data: Any, source: str) -> Self:
        # One with which SOM has since played has a game's name, and stays SOM's.
        if cls is OpponentModel and is_learned(data) and data.get("game", "a log") == "a log":
            from som_agents.logs import LearnedModel

            return cast(Self, LearnedModel(data, source=source))
        return cls(data, source=source)

    def save(self, path: str | Path) -> None:
        """Write it as JSON. A failure leaves an earlier file as it was."""
        with replacing(path) as file:
            file.write(f"{json.dumps(self.data, ensure_ascii=False, indent=1)}\n")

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
        name = self._named(player)
        reads_tables = any(step.get("source") == "next-token" for step in self.data["rivals"][name]["steps"])
        kind = TableInferrer if reads_tables else Inferrer
        inferrer = None if model is None else kind(ModelClient.to(model), text_search(embedder), m, temperature=0)
        return run_blocking(intervene(inferrer, self.to_memory(), name, set or {}))

    def rules(self, player: str | None = None) -> list[RuleSummary]:
        """The rules that `som(rules=True)` has found for this opponent, or for all, with their evidence and parts."""
        return self._graph(player).get("rules", [])

    def to_networkx(self, player: str | None = None) -> "DiGraph[str]":
        """The graph by which this opponent is predicted, or all are. Edges that have been measured have an "effect"."""
        return graph.to_digraph(self._graph(player))

    def to_mermaid(self, player: str | None = None) -> str:
        """The same graph as a Mermaid flowchart."""
        return drawing.to_mermaid(self._graph(player))

    def to_svg(self, values: Mapping[str, Any] | None = None, *, player: str | None = None) -> str:
        """The drawing, with `values` under the nodes' names."""
        return drawing.to_svg(self._graph(player), values=values)

    def _graph(self, player: str | None) -> GraphData:
        return drawing.drawn(self.data, self.players if player is None else [self._named(player)])

    def _named(self, player: str | None) -> str:
        """The opponent that this means, in any case. By default it is the first."""
        if not self.players:
            raise BadInput("This opponent model has not predicted any opponent yet.")
        for name in sorted(self.players, key=lambda name: name != player):
            if player is None or name.casefold() == str(player).strip().casefold():
                return name
        raise unknown("player", player, self.players[:_MOST_PLAYERS_NAMED])

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(players={self.players}, hidden={list(self._graph(None)['hidden'])})"


def _checked(data: Any, source: str) -> dict[str, Any]:
    """A copy in the current format, with any keys that only an earlier one used, or `BadInput` with what is wrong."""
    if not isinstance(data, Mapping) or data.get("format") != FORMAT:
        raise BadInput(f"{source} is not a som-agents opponent model.")
    data = migrations.upgraded(data, source)
    try:
        saved: dict[str, Any] = deepcopy(data)
        TypeAdapter(Knowledge).validate_python(saved, strict=True)
        for name, rival in saved["rivals"].items():
            Space.of(rival["legal"])
            rule_graph.summaries(name, rival)
            for record in rival.get("search", {}).values():
                table(record)
                _ = [*map(Formula.parse, record["candidates"]), record["seen"] - record["searched"]]
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"{source} is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    except (BadInput, ValueError, TypeError, LookupError, RecursionError) as error:
        raise BadInput(f"{source} is damaged. {error}") from None
    if cause := graph.fault(saved["graph"]):
        raise BadInput(f"{source} is damaged: {cause}.")
    return saved
