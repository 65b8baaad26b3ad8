"""A user's replacements for the prompts, by the kind of step that asks."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from string import Formatter

from som_agents.core.errors import BadInput, unknown
from som_agents.core.text_files import read_text
from som_agents.games.view import View
from som_agents.graphs.llm import transcript

Rewrite = Callable[[View, str], str]
"""From the view that a step asks about, and our prompt, to the prompt to send."""
Prompts = Mapping[str, str | Rewrite] | str | Path
"""Templates or functions by kind of step, or a TOML file of templates."""

SYSTEM = "system"
KINDS = (
    *(SYSTEM, "move", "propose", "answer", "draft", "feedback", "refine", "evaluate"),
    *("reflect", "extract", "match", "infer", "predict", "believe", "name", "probe"),
)
FIELDS = ("default", "rules", "history", "situation", "seat", "notes", "action", "legal")


def kind_of(step: str) -> str:
    """The kind in a step's name, such as "level-1/answer/P2". A step that names none asks for a move."""
    return next((part for part in step.split("/") if part in KINDS[1:]), "move")


class PromptOverrides:
    def __init__(self, prompts: Prompts | None) -> None:
        self._prompts = _read(prompts) if isinstance(prompts, str | Path) else dict(prompts or {})
        for kind, prompt in self._prompts.items():
            if kind not in KINDS:
                raise unknown("prompt", kind, KINDS)
            if not callable(prompt):
                _check_template(kind, prompt)

    def apply(self, step: str, view: View, prompt: str, history_tokens: int) -> tuple[str, str]:
        """The system message and the question. The form of the reply is added later, and cannot be replaced."""
        system = self._reword(SYSTEM, view, view["rules"], history_tokens)
        return system, self._reword(kind_of(step), view, prompt, history_tokens)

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


def _read(path: str | Path) -> dict[str, str | Rewrite]:
    try:
        return tomllib.loads(read_text(path, max_bytes=1_000_000))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None


def _check_template(kind: str, template: object) -> None:
    if not isinstance(template, str):
        raise BadInput(f"The prompt {kind!r} must be text, or a function of the view and the default prompt.")
    try:
        for _, field, _, _ in Formatter().parse(template):
            if field is not None and field not in FIELDS:
                raise unknown(f"field in the prompt {kind!r},", field, FIELDS)
        template.format_map(dict.fromkeys(FIELDS, ""))
    except BadInput:
        raise
    except (ValueError, LookupError) as error:
        raise BadInput(f"The prompt {kind!r} is not a template: {error}. Write a brace as {{{{ or }}}}.") from None
