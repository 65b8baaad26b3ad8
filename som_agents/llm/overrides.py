"""A user's replacements for the prompts, by the kind of step that asks."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from string import Formatter

from som_agents.core.errors import BadInput, unknown
from som_agents.core.toml_files import read_toml
from som_agents.games.view import View
from som_agents.llm import transcript

log = logging.getLogger("som_agents")

Rewrite = Callable[[View, str], str]
"""From the view that a step asks about, and our prompt, to the prompt to send."""
Prompts = Mapping[str, str | Rewrite] | str | Path
"""Templates or functions by kind of step, or a TOML file of templates."""

SYSTEM = "system"
KINDS = (
    *(SYSTEM, "move", "propose", "answer", "draft", "feedback", "refine", "evaluate"),
    *("reflect", "extract", "match", "infer", "predict", "believe", "advise", "probe", "priority"),
)
FIELDS = ("default", "rules", "history", "situation", "seat", "notes", "action", "legal")


class PromptOverrides:
    def __init__(self, prompts: Prompts | None) -> None:
        self._prompts = read_toml(prompts) if isinstance(prompts, str | Path) else dict(prompts or {})
        for kind, prompt in self._prompts.items():
            if kind not in KINDS:
                raise unknown("prompt", kind, KINDS)
            if not callable(prompt):
                _check_template(kind, prompt)
        self._kinds_by_method: dict[str, set[str]] = {}
        self._unchecked = set(self._prompts) - {SYSTEM, "probe"}

    def declare(self, method: str, kinds: Iterable[str]) -> None:
        self._kinds_by_method.setdefault(method, set()).update(kinds)

    def apply(self, step: str, view: View, prompt: str, history_tokens: int) -> tuple[str, str]:
        """The system message and the question. The form of the reply is added later, and cannot be replaced."""
        if self._unchecked:
            self._name_unused()
        system = self._reword(SYSTEM, view, view["rules"], history_tokens)
        # A step's name holds its kind, as in "level-1/answer/P2". One that names none asks for a move.
        kind = next((part for part in step.split("/") if part in KINDS[1:]), "move")
        return system, self._reword(kind, view, prompt, history_tokens)

    def _name_unused(self) -> None:
        """At the first call, when all methods are built. It is no error, since one file may serve several agents."""
        given, self._unchecked = self._unchecked, set()
        asked = set().union(*self._kinds_by_method.values())
        if asked and (unused := given - asked):
            log.warning(
                "The prompts given for %s have no effect, because no step of %s is of that kind. Its kinds are: %s.",
                ", ".join(map(repr, sorted(unused))),
                " or ".join(self._kinds_by_method),
                ", ".join(kind for kind in KINDS if kind in asked or kind == SYSTEM),
            )

    def _reword(self, kind: str, view: View, default: str, history_tokens: int) -> str:
        prompt = self._prompts.get(kind)
        if prompt is None:
            return default
        if callable(prompt):
            return prompt(view, default)
        legal = view["private"].get("legal") or view.players[view.seat]["legal"]
        return prompt.format(
            default=default,
            rules=view["rules"],
            history=transcript.history_text(view, (), history_tokens)[0],
            situation=transcript.situation_text(view),
            seat=view.seat,
            notes=view["private"].get("notes", ""),
            action=legal.name if legal else "move",
            legal=legal.describe() if legal else "nothing",
        )


def _check_template(kind: str, template: object) -> None:
    if not isinstance(template, str):
        raise BadInput(f"The prompt {kind!r} must be text, or a function of the view and the default prompt.")
    try:
        strangers = [field for _, field, _, _ in Formatter().parse(template) if field not in (None, *FIELDS)]
        if not strangers:
            template.format_map(dict.fromkeys(FIELDS, ""))
    except (ValueError, LookupError) as error:
        raise BadInput(f"The prompt {kind!r} is not a template: {error}. Write a brace as {{{{ or }}}}.") from None
    if strangers:
        raise unknown(f"field in the prompt {kind!r},", strangers[0], FIELDS)
