"""The step that all five modes share: retrieve solved positions, and ask for a move (section 4.2)."""

import inspect
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import accumulate
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from som_agents.core.concurrency import off_loop
from som_agents.core.errors import BadInput
from som_agents.core.options import checks_options
from som_agents.games.game import game_of
from som_agents.games.spaces import Choice, is_number, show
from som_agents.games.view import View
from som_agents.llm import Answer, ModelClient, NoAnswer
from som_agents.llm.transcript import estimate_tokens, seat_text
from som_agents.retrieval import boards

P = ParamSpec("P")
R = TypeVar("R")
# A spec reads the word none as None.
ContextKind = Annotated[Literal["none", "fixed", "entropy"], BeforeValidator(lambda v: "none" if v is None else v)]
_PAPER_TEMPERATURE = 0.1


class Thought(TypedDict):
    """The model's move in one position."""

    player: str
    action: Any
    examples: int
    entropy: float | None
    """None where the method had no use for it, or the move was the only one."""
    entropy_source: str | None


def thought(view: View, answer: Answer, examples: int = 0) -> Thought:
    entropy, source = answer.entropy, answer.entropy_source
    return Thought(player=view.seat, action=answer.value, examples=examples, entropy=entropy, entropy_source=source)


@dataclass
class Asker:
    """Puts a position to the model. Its keyword-only fields are the options that the modes share."""

    client: ModelClient
    needs_entropy: bool = False
    _: KW_ONLY
    context: ContextKind = "none"
    encoder: boards.Encoding = "symmetric"
    database: boards.DatabaseSeed = 0
    databases: boards.Databases = boards.DATABASES
    examples: Sequence[tuple[Any, Any]] = ()
    """The user's own solved positions, each a view or a vector with its move, in place of the game's."""
    entropy: Literal["vocabulary", "legal"] = "vocabulary"
    """On a local model: the paper's mean over the whole vocabulary, or ours, of the choice among the legal moves."""
    k0: Annotated[float, Field(ge=0, le=100)] = 1.25
    """Equation 12 rounds up, so with a whole k₀ any entropy at all would cost a second call."""
    alpha: Annotated[float, Field(gt=0, le=1000)] = 1.0
    k_max: Annotated[int, Field(ge=1, le=100)] = 8
    context_tokens: Annotated[int, Field(ge=1)] = 1500
    samples: Annotated[int, Field(ge=2, le=50)] = 5
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None

    def __post_init__(self) -> None:
        for name in ("encoder", "database", "databases", "examples", "k0", "alpha", "k_max", "context_tokens"):
            if self.context == "none" and getattr(self, name) != getattr(Asker, name):
                raise BadInput(f"{name} is an option of retrieval, so it needs context=fixed or context=entropy.")
        self._own_examples = boards.as_examples(self.examples)
        temperature = _PAPER_TEMPERATURE if self.temperature is None else self.temperature
        self._how: dict[str, Any] = {"temperature": temperature, "terse": True}

    def check(self, view: View) -> None:
        if self.context != "none":
            boards.require_database(view, has_examples=bool(self._own_examples))
        if game_of(view).offers("vector"):
            game_of(view).vector(view)  # It refuses an impossible position.

    async def move(self, view: View, step: str) -> Thought:
        """Ask with k₀ examples, and again only if the entropy calls for more (Equation 12). Raises `NoAnswer`."""
        if len(actions := view.legal.actions() or ()) == 1:
            return thought(view, Answer(actions[0]))
        available = await off_loop(self._examples, view)
        first = await self._ask(view, step, available[: math.ceil(self.k0)])
        more = available[: math.ceil(self.k0 + self.alpha * (first["entropy"] or 0))]
        if self.context == "entropy" and len(more) > first["examples"]:
            return await self._ask(view, f"{step}/more-examples", more)
        return first

    async def try_move(self, view: View, step: str) -> Thought | None:
        """As `move`, in a position that is only simulated."""
        try:
            return await self.move(view, step)
        except NoAnswer:
            return None

    async def candidates(self, view: View, step: str, first: Thought, count: int) -> list[Any]:
        """Up to `count` different moves (Equation 23). Each is asked for with the earlier ones ruled out."""
        moves = [first["action"]]
        others = [action for action in view.legal.actions() or () if action != first["action"]]
        if count > len(others):
            return moves + others
        while len(moves) < count:
            prompt = self._prompt(view, (await off_loop(self._examples, view))[: first["examples"]])
            left = Choice((action for action in others if action not in moves), name=view.legal.name)
            answer = await self.client.try_ask(view, f"{step}/branch-{len(moves) + 1}", prompt, left, **self._how)
            if answer is None:
                break
            moves.append(answer.value)
        return moves

    async def retrieved(self, view: View, count: int) -> list[dict[str, Any]]:
        """The examples of a prompt that held `count`, for a trace. A board's rows are joined by "/"."""
        return [
            {"board": game_of(view).depict(view, v).replace(" ", "").replace("\n", "/"), "move": move, "similarity": s}
            for v, move, s in await off_loop(self._neighbours, view, count)
        ]

    async def _ask(self, view: View, step: str, examples: Sequence[str]) -> Thought:
        question = (view, step, self._prompt(view, examples), view.legal)
        if self.needs_entropy or self.context == "entropy":
            answer = await self.client.ask_with_entropy(*question, samples=self.samples, **self._how)
        else:
            answer = await self.client.ask(*question, **self._how)
        if self.entropy == "legal" and answer.legal_entropy is not None:
            answer = replace(answer, entropy=answer.legal_entropy, entropy_source="legal")
        return thought(view, answer, len(examples))

    def _neighbours(self, view: View, count: int) -> list[boards.Neighbour]:
        if self.context == "none" or not count:
            return []
        # Always the same search, so that positions of equal similarity keep their order.
        store = boards.store_for(view, self.encoder, self.database, self.databases, self._own_examples)
        return store.search(view, self.k_max)[:count]

    def _examples(self, view: View) -> list[str]:
        """Up to `k_max`, as far as they fit the token budget, nearest first."""
        texts = [
            # In the very form of a reply: small models copy that, and miss a move that is written otherwise.
            f"{game_of(view).depict(view, vector)}\n{json.dumps({'answer': move if is_number(move) else show(move)})}"
            for vector, move, _ in self._neighbours(view, self.k_max)
        ]
        room = self.context_tokens - estimate_tokens(self._prompt(view, [""]))
        totals = accumulate(estimate_tokens(text) + 1 for text in texts)
        return [text for text, total in zip(texts, totals, strict=True) if total <= room]

    def _prompt(self, view: View, examples: Sequence[str]) -> str:
        game, name = game_of(view), view.legal.name
        if not (game.offers("vector") and game.offers("depict")):
            return f"{self.client.brief(view)} What is your {name}?"
        task = f"Solved positions, each with your best {name}:" if examples else f"Find your best {name}."
        position = game.depict(view, game.vector(view))
        return "\n".join([f"{seat_text(view)} {task}", *examples, "Your position:", position])


def with_asking_options(builder: Callable[P, R]) -> Callable[P, R]:
    """Spell a builder's `**asking` out as the options of `Asker`, so that they are listed and checked."""
    signature, fields = inspect.signature(builder), inspect.signature(Asker).parameters
    own = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
    shared = [p for name, p in fields.items() if p.kind is p.KEYWORD_ONLY and name not in own]
    builder.__dict__["__signature__"] = signature.replace(parameters=[*own.values(), *shared])
    builder.__annotations__ |= {p.name: p.annotation for p in shared}
    return checks_options(builder)
