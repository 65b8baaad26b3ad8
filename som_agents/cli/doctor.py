"""Tries a model in about twenty short calls, to say what works there and what to set."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langgraph.func import entrypoint

from som_agents.cli.doctor_cases import Case, best_response_case, rule_case
from som_agents.core.concurrency import together
from som_agents.core.secrets import scrub
from som_agents.core.seeds import derive_rng, derive_seed
from som_agents.games.spaces import Choice, Number, Record, Several, Space
from som_agents.llm import ModelClient
from som_agents.llm.calls import Reply, Request
from som_agents.llm.continuation import MOST_STEMS, SAMPLES, CannotForecast
from som_agents.llm.faults import CallFailed
from som_agents.llm.prices import PriceList
from som_agents.llm.profiles import profile_of
from som_agents.llm.profiles.base import ANY_JSON, SAMPLING, SCHEMA
from som_agents.llm.providers import key_variable, split_provider
from som_agents.llm.settings import ModelSettings
from som_agents.opponents.next_token import NextToken

Status = Literal["yes", "no", "partly", "unknown"]

_CODES = ["qz-17", "vx-42"]
# Some models cache only prefixes of 4,096 tokens or more.
_ROUNDS_TO_CACHE = 220
_CASES_AT_ONCE = 8
_ABLE, _PARTLY_ABLE = 0.75, 0.5
_ABILITIES = {
    "best_response": (best_response_case, "Told the others' moves, it won", "k-level:respond=exact, som:respond=exact"),
    "rule": (rule_case, "Shown seven rounds, it named the next move in", "next-token, som:rules=true"),
}
_WAYS = {
    "vocabulary": "Forecasts are read from the whole vocabulary, in one call each.",
    "completions": f"Forecasts are read from the logprobs of /completions, in up to {MOST_STEMS} one-token calls each.",
    "logprobs": "Forecasts are read from the top logprobs of one chat reply each.",
    "samples": f"It gives no probabilities, so each forecast takes {SAMPLES} samples.",
}


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str
    advice: str | None = None
    data: dict[str, Any] = field(default_factory=dict)


def destination(settings: ModelSettings, model: BaseChatModel) -> dict[str, Any]:
    """Where the calls will go. It makes none."""
    url = profile_of(model).base_url
    return {
        "model": settings.model,
        "provider": split_provider(settings)[0],
        "url": url and scrub(url),
        "key_variable": key_variable(settings),
    }


async def examine(settings: ModelSettings, model: BaseChatModel, *, cases: int = 4, seed: int = 0) -> dict[str, Any]:
    """The findings as plain data. A model that answers nothing raises, as it would in a run."""
    doctor = _Doctor(settings, model, cases, seed)
    # The client finds its seed and its journal in a graph's context.
    checks = await entrypoint()(doctor.examine).ainvoke({}, context={"seed": seed, "journal": doctor})
    plain = {name: asdict(finding) for name, finding in checks.items()}
    return destination(settings, model) | {
        "checks": {name: {**found.pop("data"), **found} for name, found in plain.items()},
        "usage": doctor.usage(),
    }


class _Doctor:
    def __init__(self, settings: ModelSettings, model: BaseChatModel, cases: int, seed: int) -> None:
        self._settings, self._cases, self._seed = settings, cases, seed
        self._client = ModelClient(model)
        self._transport = self._client.transport
        self._prices = PriceList.of(settings)
        self._replies: list[Reply] = []

    async def reply(self, step: str, request: Request, send: Callable[[], Awaitable[Reply]]) -> Reply:
        self._replies.append(reply := await send())
        return reply

    async def examine(self, _: object) -> dict[str, Finding]:
        # Alone and first, so that a bad key costs one request and the server's quirks are learned once.
        first = await self._ask("Pick any number.", Number(1, 9), entropy=True)
        abilities = {name: await _guarded(self._score(name, *test)) for name, test in _ABILITIES.items()}
        return {
            "settings": self._accepted(first),
            "schemas": await _guarded(self._schemas(first)),
            "logprobs": _logprobs(first),
            "next_token": await _guarded(self._next_token()),
            "seeds": await _guarded(self._seeds(first)),
            "caching": await _guarded(self._caching()),
            "prices": self._price(),
        } | abilities

    def usage(self) -> dict[str, Any]:
        costs = [self._prices.cost(reply) for reply in self._replies]
        counts = {name: sum(getattr(r, name) for r in self._replies) for name in ("input_tokens", "output_tokens")}
        is_known = None not in costs and (counts["input_tokens"] or self._prices.is_free)
        return {"calls": len(costs), **counts, "cost": sum(filter(None, costs)) if is_known else None}

    async def _ask(self, question: str, space: Space, *, described: bool = True, key: int = 0, **how: Any) -> Reply:
        form = Record({"answer": space})
        prompt = f"{question}\nReply in JSON: {form.describe()}" if described else question
        messages = [("system", "You answer briefly."), ("user", prompt)]
        request = Request(self._transport.name, messages, form, derive_seed(self._seed, key), **how)
        return await self._transport.send(request, self)

    def _accepted(self, first: Reply) -> Finding:
        sent = {name: value for name, value in first.sent.items() if name not in (SCHEMA, "seed", "logprobs")}
        detail = f"Sent: {', '.join(f'{name} {value}' for name, value in sent.items()) or 'none'}."
        lost = [name for name in SAMPLING if name not in sent and getattr(self._settings, name) is not None]
        table = [f"{name} = false" for name in lost]
        if limit := self._transport.quirks.token_limit:
            detail += f" Replies needed a limit of {limit} tokens."
            table.append(f"max_tokens = {limit}")
        advice = f"In the model's table, set {' and '.join(table)}." if table else None
        return Finding("partly" if table else "yes", detail, advice, {"sent": first.sent})

    async def _schemas(self, first: Reply) -> Finding:
        advice = "Watch the share of fallback moves, and raise the agent's attempts if there are any."
        if first.sent.get(SCHEMA) is not True:
            if first.sent.get(SCHEMA) == ANY_JSON:
                return Finding("partly", "Replies are held to JSON, of any form.", advice)
            return Finding("no", "None is sent, so answers are read from free text.", advice)
        # Only the schema names the options, so no model can give one unless it is passed on.
        reply = await self._ask('Name a colour. Reply in JSON: {"answer": …}', Choice(_CODES), described=False)
        if any(code in reply.text for code in _CODES):
            return Finding("yes", "A reply kept to a schema that its prompt did not mention.")
        return Finding("no", "The server accepts a schema, but its reply did not keep to it.", advice)

    async def _seeds(self, first: Reply) -> Finding:
        advice = "A run will not repeat exactly. Keep its folder: the journal holds every reply."
        if "seed" not in first.sent:
            return Finding("no", "It takes no seed.", advice)
        question, space = "Make up six random numbers.", Several(Number(100, 999), 6, 6)
        texts = [(await self._ask(question, space, key=key, temperature=1.0)).text for key in (1, 1)]
        if texts[0] != texts[1]:
            return Finding("no", "One seed gave two different replies.", advice)
        if (await self._ask(question, space, key=2, temperature=1.0)).text == texts[0]:
            return Finding(
                "unknown", "Another seed gave the same reply too.", "If replies never vary, multi-cot gains nothing."
            )
        return Finding("yes", "One seed gave the same reply twice, and another a different one.")

    async def _caching(self) -> Finding:
        if self._prices.is_free and not self._most_cached():
            return Finding("unknown", "The server reports no cached tokens.")
        if not self._most_cached():
            rng = derive_rng(self._seed, "cache")
            history = "\n".join(
                f"Round {number} bids: {', '.join(f'P{seat} {rng.randint(10, 99)}' for seat in (1, 2, 3))}."
                for number in range(1, _ROUNDS_TO_CACHE)
            )
            for player in ("P1", "P2"):
                await self._ask(f"{history}\n\nWhat did {player} bid last?", Number(10, 99))
        if cached := self._most_cached():
            return Finding("yes", f"Up to {cached:,} tokens of a prompt came from the cache.")
        advice = "Long games may cost the full price of every prompt. A lower history_tokens bounds that."
        return Finding("no", "A long prompt was sent twice, and no token was reported as cached.", advice)

    def _most_cached(self) -> int:
        return max(reply.cached_tokens for reply in self._replies)

    def _price(self) -> Finding:
        if self._prices.is_free:
            return Finding("yes", "Free: it runs on your own hardware.")
        if not any(reply.input_tokens for reply in self._replies):
            return Finding("no", "The server reports no token counts.", "--budget cannot be kept here.")
        # For a short prompt, since long ones may cost more.
        prices = [self._prices.cost(Reply("", **{name: 1000})) for name in ("input_tokens", "output_tokens")]  # type: ignore[arg-type]
        if prices[0] is None or prices[1] is None:
            advice = "Set input_price and output_price in the model's table, or --budget is refused."
            return Finding("no", "No price is listed for this model here.", advice)
        return Finding("yes", f"${prices[0] * 1000:g} for a million tokens in, and ${prices[1] * 1000:g} out.")

    async def _next_token(self) -> Finding:
        rows = [[1, 80], [2, 70], [3, 60], [4, 50]]
        try:
            made = await NextToken(self._client).complete(["round", "bid"], rows, [5], Number(1, 99), step="table")
        except CannotForecast as error:
            return Finding("no", str(error))
        if not made:
            return Finding("no", "After a table of numbers it would write something else, so next-token abstains.")
        way = next(way for way in _WAYS if way in made.note)
        detail = f"{_WAYS[way]} After 80, 70, 60, 50 it expects {made.quantile(0.5)}."
        return Finding("partly" if way == "samples" else "yes", detail, None, {"way": way})

    async def _score(self, step: str, make: Callable[[int, int], Case], what: str, helpers: str) -> Finding:
        from scipy.stats import binomtest

        async def attempt(number: int) -> dict[str, Any]:
            case, client = make(number, self._seed), self._client
            said = await client.try_ask(
                case.view, f"{step}/{number}", case.prompt(client), case.view.legal, reason=True
            )
            value, reasoning = (said.value, said.reasoning) if said else (None, "")
            asked = {"case": case.about, "right": [case.right[0], case.right[-1]]}
            return asked | {"answer": value, "passed": value in case.right, "reasoning": reasoning}

        tried, cases = [], range(self._cases)
        for start in cases[::_CASES_AT_ONCE]:
            tried += await together(map(attempt, cases[start : start + _CASES_AT_ONCE]))
        passed = sum(case["passed"] for case in tried)
        low, high = map(float, binomtest(passed, len(cases)).proportion_ci(method="wilson"))
        share = passed / len(cases)
        status: Status = "yes" if share >= _ABLE else "partly" if share >= _PARTLY_ABLE else "no"
        data = {"passed": passed, "n": len(cases), "low": low, "high": high, "cases": tried}
        detail = f"{what} {passed} of {len(cases)} cases (95% interval {low:.0%} to {high:.0%})."
        return Finding(status, detail, None if status == "yes" else f"Use {helpers} or the strategist.", data)


def _logprobs(first: Reply) -> Finding:
    if first.entropy_source:
        over = "the whole vocabulary" if first.entropy_source == "vocabulary" else "its top logprobs"
        return Finding("yes", f"Entropy is measured over {over}.")
    detail = "It is asked for them, but gives none of use." if first.sent.get("logprobs") else "It takes none."
    return Finding(
        "no", detail, "entropy-cot will sample instead, at several more calls a move. Its samples option says how many."
    )


async def _guarded(check: Awaitable[Finding]) -> Finding:
    """One check that fails must not lose the others, which have been paid for."""
    try:
        return await check
    except CallFailed as error:
        return Finding("unknown", str(error))
