"""The step that all five modes share: retrieve solved positions, and ask for a move (section 4.2)."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from typing_extensions import TypedDict

from som_agents.core.concurrency import off_loop
from som_agents.games.game import game_of
from som_agents.games.spaces import Choice, is_number, show
from som_agents.games.view import View
from som_agents.graphs.entropy.settings import PAPER_TEMPERATURE, Asking
from som_agents.llm import Answer, ModelClient, NoAnswer
from som_agents.llm.transcript import estimate_tokens, seat_text
from som_agents.retrieval.boards import Neighbour, as_examples, require_database, store_for


class Thought(TypedDict):
    """The model's move in one position."""

    player: str
    action: Any
    examples: int
    entropy: float | None
    """None where the method had no use for it, or the move was the only one."""
    entropy_source: str | None


def context_size(entropy: float, k0: float, alpha: float, k_max: int) -> int:
    """Equation 12."""
    return min(k_max, math.ceil(k0 + alpha * entropy))


class Asker:
    def __init__(
        self,
        client: ModelClient,
        settings: Asking,
        *,
        temperature: float = PAPER_TEMPERATURE,
        needs_entropy: bool = False,
    ) -> None:
        self.client, self._settings = client, settings
        self._needs_entropy = needs_entropy or settings.context == "entropy"
        chosen = temperature if settings.temperature is None else settings.temperature
        self._examples_given = as_examples(settings.examples)
        self._how: dict[str, Any] = {"temperature": chosen, "terse": True}

    def check(self, view: View) -> None:
        if self._settings.context != "none":
            require_database(view, has_examples=bool(self._examples_given))
        if game_of(view).offers("vector"):
            game_of(view).vector(view)  # It refuses an impossible position.

    async def move(self, view: View, step: str) -> Thought:
        """Ask with k₀ examples, and again only if the entropy calls for more. Raises `NoAnswer`."""
        actions = view.legal.actions()
        if actions is not None and len(actions) == 1:
            return _thought(view, Answer(actions[0]), [])
        available = await off_loop(self._examples, view)
        shown = available[: self._size(0)]
        answer = await self._ask(view, step, shown)
        if self._settings.context == "entropy":
            more = available[: self._size(answer.entropy or 0)]
            if len(more) > len(shown):
                return _thought(view, await self._ask(view, f"{step}/more-examples", more), more)
        return _thought(view, answer, shown)

    async def entropy(self, view: View, step: str) -> float | None:
        """That of the model's move, or None if it gives none."""
        try:
            return (await self.move(view, step))["entropy"]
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

    async def _ask(self, view: View, step: str, examples: Sequence[str]) -> Answer:
        question = (view, step, self._prompt(view, examples), view.legal)
        if not self._needs_entropy:
            return await self.client.ask(*question, **self._how)
        answer = await self.client.ask_with_entropy(*question, samples=self._settings.samples, **self._how)
        if self._settings.entropy == "legal" and answer.legal_entropy is not None:
            return replace(answer, entropy=answer.legal_entropy, entropy_source="legal")
        return answer

    def _size(self, entropy: float) -> int:
        return context_size(entropy, self._settings.k0, self._settings.alpha, self._settings.k_max)

    def _neighbours(self, view: View, count: int) -> list[Neighbour]:
        settings = self._settings
        if settings.context == "none" or not count:
            return []
        # Always the same search, so that positions of equal similarity keep their order.
        store = store_for(view, settings.encoder, settings.database, settings.databases, self._examples_given)
        return store.search(view, settings.k_max)[:count]

    def _examples(self, view: View) -> list[str]:
        """As many as could be wanted and fit the token budget, nearest first."""
        settings, game = self._settings, game_of(view)
        if settings.context == "none":
            return []
        texts = [
            # In the very form of a reply: small models copy that, and miss a move that is written otherwise.
            f"{game.depict(view, vector)}\n{json.dumps({'answer': move if is_number(move) else show(move)})}"
            for vector, move, _ in self._neighbours(view, settings.k_max)
        ]
        room = settings.context_tokens - estimate_tokens(self._prompt(view, [""]))
        totals = accumulate(estimate_tokens(text) + 1 for text in texts)
        return [text for text, total in zip(texts, totals, strict=True) if total <= room]

    def _prompt(self, view: View, examples: Sequence[str]) -> str:
        game, name = game_of(view), view.legal.name
        if not (game.offers("vector") and game.offers("depict")):
            return f"{self.client.brief(view)} What is your {name}?"
        task = f"Solved positions, each with your best {name}:" if examples else f"Find your best {name}."
        position = game.depict(view, game.vector(view))
        return "\n".join([f"{seat_text(view)} {task}", *examples, "Your position:", position])


def _thought(view: View, answer: Answer, examples: Sequence[str]) -> Thought:
    return Thought(
        player=view.seat,
        action=answer.value,
        examples=len(examples),
        entropy=answer.entropy,
        entropy_source=answer.entropy_source,
    )
