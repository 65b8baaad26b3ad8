"""Tries a model in about twenty short calls, to say what works there and what to set."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langgraph.func import entrypoint

from som_agents.arena.background_loop import run_in_background
from som_agents.arena.experiment import default_model
from som_agents.cli.console import print_json, say, stdout
from som_agents.cli.doctor_cases import Case, best_response_case, rule_case
from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput
from som_agents.core.secrets import scrub
from som_agents.core.seeds import derive_rng, derive_seed
from som_agents.core.validation import validate
from som_agents.games.spaces import Choice, Number, Record, Several, Space
from som_agents.llm import ModelClient
from som_agents.llm.calls import Reply, Request
from som_agents.llm.continuation import MOST_STEMS, SAMPLES, CannotForecast
from som_agents.llm.factory import build_model
from som_agents.llm.faults import CallFailed
from som_agents.llm.prices import PriceList
from som_agents.llm.profile import ANY_JSON, SAMPLING, SCHEMA
from som_agents.llm.providers import profile_of
from som_agents.llm.settings import ModelSettings
from som_agents.opponents.next_token import NextToken
from som_agents.results.tables import dollars, plain, table

Status = Literal["yes", "no", "partly", "unknown"]
Finding = dict[str, Any]

_TITLES = {"next_token": "next-token", "best_response": "answers a prediction", "rule": "continues a rule"}
_STYLES = {"yes": "green", "no": "red", "partly": "yellow", "unknown": "dim"}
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


def show_diagnosis(access: dict[str, str | None], options: list[str], *, cases: int, seed: int, as_json: bool) -> None:
    name = access["model"] or default_model(access["base_url"])
    settings = validate(ModelSettings, {**access, "model": name, "options": dict(map(_option, options))})
    model, provider, key = build_model(settings), settings.provider_and_name()[0], settings.key_variable()
    url = scrub(profile_of(model).base_url) or None
    login = f"the key in {key}" if key else "no key of ours"
    where = f"Calls to {settings.model} go to {url or provider}, with {login}."
    if settings.is_local:
        where = f"{settings.model} runs in this process, so no call leaves this machine."
    # Before the first call, so that Ctrl-C can still stop it.
    (say if as_json else _show)(where)
    doctor = _Doctor(settings, model, cases, seed)
    # The seed and the journal are found in a graph's context.
    graph: Any = entrypoint()(doctor.examine)
    checks = run_in_background(graph.ainvoke({}, context={"seed": seed, "journal": doctor}))
    usage = doctor.usage()
    if as_json:
        place = {"model": settings.model, "provider": provider, "url": url, "key_variable": key}
        print_json(place | {"checks": checks, "usage": usage})
        return
    titled = {_TITLES.get(name, name): found for name, found in checks.items()}
    rows = [[name, plain(found["status"], _STYLES[found["status"]]), found["detail"]] for name, found in titled.items()]
    stdout.print(table("", ["check", "works", "what happened"], rows))
    advice = [f"- {name}: {found['advice']}" for name, found in titled.items() if found["advice"]]
    _show("\n".join(["What to set", *advice]) if advice else "Nothing needs setting.")
    tokens = f"{usage['input_tokens']:,} tokens in and {usage['output_tokens']:,} out"
    _show(f"\nThis took {usage['calls']} calls, {tokens}; cost {dollars(usage['cost'])}.")


def _show(text: str) -> None:
    stdout.print(plain(text), soft_wrap=True)


def _option(flag: str) -> tuple[str, Any]:
    name, equals, value = flag.partition("=")
    if not equals:
        raise BadInput("Write each --option as KEY=VALUE, such as dtype=int8.")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value


def _found(status: Status, detail: str, advice: str | None = None, **data: Any) -> Finding:
    return {**data, "status": status, "detail": detail, "advice": advice}


class _Doctor:
    def __init__(self, settings: ModelSettings, model: BaseChatModel, cases: int, seed: int) -> None:
        self._settings, self._cases, self._seed = settings, cases, seed
        self._client, self._prices = ModelClient(model), PriceList.of(settings)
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
        request = Request(self._client.transport.name, messages, form, derive_seed(self._seed, key), **how)
        return await self._client.transport.send(request)

    def _accepted(self, first: Reply) -> Finding:
        sent = {name: value for name, value in first.sent.items() if name not in (SCHEMA, "seed", "logprobs")}
        detail = f"Sent: {', '.join(f'{name} {value}' for name, value in sent.items()) or 'none'}."
        lost = [name for name in SAMPLING if name not in sent and getattr(self._settings, name) is not None]
        keys = [f"{name} = false" for name in lost]
        if limit := self._client.transport.quirks.token_limit:
            detail += f" Replies needed a limit of {limit} tokens."
            keys.append(f"max_tokens = {limit}")
        advice = f"In the model's table, set {' and '.join(keys)}." if keys else None
        return _found("partly" if keys else "yes", detail, advice, sent=first.sent)

    async def _schemas(self, first: Reply) -> Finding:
        advice = "Watch the share of fallback moves, and raise the agent's attempts if there are any."
        if first.sent.get(SCHEMA) == ANY_JSON:
            return _found("partly", "Replies are held to JSON, of any form.", advice)
        if SCHEMA not in first.sent:
            return _found("no", "None is sent, so answers are read from free text.", advice)
        # Only the schema names the options, so no model can give one unless it is passed on.
        reply = await self._ask('Name a colour. Reply in JSON: {"answer": …}', Choice(_CODES), described=False)
        if any(code in reply.text for code in _CODES):
            return _found("yes", "A reply kept to a schema that its prompt did not mention.")
        return _found("no", "The server accepts a schema, but its reply did not keep to it.", advice)

    async def _seeds(self, first: Reply) -> Finding:
        advice = "A run will not repeat exactly. Keep its folder: the journal holds every reply."
        if "seed" not in first.sent:
            return _found("no", "It takes no seed.", advice)
        question, space = "Make up six random numbers.", Several(Number(100, 999), 6, 6)
        texts = [(await self._ask(question, space, key=key, temperature=1.0)).text for key in (1, 1)]
        if texts[0] != texts[1]:
            return _found("no", "One seed gave two different replies.", advice)
        if (await self._ask(question, space, key=2, temperature=1.0)).text == texts[0]:
            advice = "If replies never vary, multi-cot gains nothing."
            return _found("unknown", "Another seed gave the same reply too.", advice)
        return _found("yes", "One seed gave the same reply twice, and another a different one.")

    async def _caching(self) -> Finding:
        if self._prices.is_free and not self._most_cached():
            return _found("unknown", "The server reports no cached tokens.")
        if not self._most_cached():
            rng = derive_rng(self._seed, "cache")
            history = "\n".join(
                f"Round {number} bids: {', '.join(f'P{seat} {rng.randint(10, 99)}' for seat in (1, 2, 3))}."
                for number in range(1, _ROUNDS_TO_CACHE)
            )
            for player in ("P1", "P2"):
                await self._ask(f"{history}\n\nWhat did {player} bid last?", Number(10, 99))
        if cached := self._most_cached():
            return _found("yes", f"Up to {cached:,} tokens of a prompt came from the cache.")
        advice = "Long games may cost the full price of every prompt. A lower history_tokens bounds that."
        return _found("no", "A long prompt was sent twice, and no token was reported as cached.", advice)

    def _most_cached(self) -> int:
        return max(reply.cached_tokens for reply in self._replies)

    def _price(self) -> Finding:
        if self._prices.is_free:
            return _found("yes", "Free: it runs on your own hardware.")
        if not any(reply.input_tokens for reply in self._replies):
            return _found("no", "The server reports no token counts.", "--budget cannot be kept here.")
        # For a short prompt, since long ones may cost more.
        prices = [self._prices.cost(Reply("", **{name: 1000})) for name in ("input_tokens", "output_tokens")]  # type: ignore[arg-type]
        if prices[0] is None or prices[1] is None:
            advice = "Set input_price and output_price in the model's table, or --budget is refused."
            return _found("no", "No price is listed for this model here.", advice)
        return _found("yes", f"${prices[0] * 1000:g} for a million tokens in, and ${prices[1] * 1000:g} out.")

    async def _next_token(self) -> Finding:
        rows = [[1, 80], [2, 70], [3, 60], [4, 50]]
        try:
            made = await NextToken(self._client).complete(["round", "bid"], rows, [5], Number(1, 99), step="table")
        except CannotForecast as error:
            return _found("no", str(error))
        if not made:
            return _found("no", "After a table of numbers it would write something else, so next-token abstains.")
        way = next(way for way in _WAYS if way in made.note)
        detail = f"{_WAYS[way]} After 80, 70, 60, 50 it expects {made.quantile(0.5)}."
        return _found("partly" if way == "samples" else "yes", detail, way=way)

    async def _score(self, step: str, make: Callable[[int, int], Case], what: str, helpers: str) -> Finding:
        from scipy.stats import binomtest

        async def attempt(number: int) -> dict[str, Any]:
            view, prompt = (case := make(number, self._seed)).view, case.prompt(self._client)
            said = await self._client.try_ask(view, f"{step}/{number}", prompt, view.legal, reason=True)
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
        return _found(status, detail, None if status == "yes" else f"Use {helpers} or the strategist.", **data)


def _logprobs(first: Reply) -> Finding:
    if first.entropy_source:
        over = "the whole vocabulary" if first.entropy_source == "vocabulary" else "its top logprobs"
        return _found("yes", f"Entropy is measured over {over}.")
    detail = "It is asked for them, but gives none of use." if first.sent.get("logprobs") else "It takes none."
    return _found("no", detail, "entropy-cot will sample instead, at as many more calls a move as its samples option.")


async def _guarded(check: Awaitable[Finding]) -> Finding:
    """One check that fails must not lose the others, which have been paid for."""
    try:
        return await check
    except CallFailed as error:
        return _found("unknown", str(error))
