"""An experiment: who plays whom, at what, how often, on which models."""

import os
import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from som_agents.catalog import GAMES, game_label
from som_agents.core.errors import unknown
from som_agents.core.options import leaves
from som_agents.core.secrets import HIDDEN, redact, remember_secrets, scrub
from som_agents.core.toml_files import check_nesting, read_toml
from som_agents.core.validation import validate
from som_agents.games import Game
from som_agents.llm.settings import DEFAULT_MODEL, ModelSettings
from som_agents.llm.transport import as_chat_model
from som_agents.opponents.contract import Forecaster

MOST_MATCHES = 100_000

Count = Annotated[int, Field(ge=1, le=MOST_MATCHES)]


class PaperFigures(BaseModel):
    """A paper's results for one game and metric, by agent and then by opponent."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    source: str
    game: str
    metric: str
    values: dict[str, dict[str, float]]


class Experiment(BaseModel):
    """The keys of an experiment file. From Python, a game, player or model may be an object."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    title: str = ""
    game: Annotated[list[Any], Field(min_length=1)]
    agents: Annotated[list[Any], Field(min_length=1)]
    opponents: Annotated[list[Any], Field(min_length=1)]
    """Each entry fills every other seat, or is a list with one player for each."""
    games: Count = 10
    rounds: int | None = None
    """Overrides the `rounds` option of every game, to shrink an experiment."""
    model: list[Any] = []
    models: dict[str, ModelSettings] = {}
    base_url: str | None = None
    api_key_env: str | None = None
    seed: int = 0
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 16
    warmup: Annotated[int, Field(ge=0, le=1000)] = 0
    memory: Literal["fresh", "carry"] = "fresh"
    chains: Count = 1
    probe: bool = False
    show: list[str] = []
    """The metrics to print, by default the game's main one. All are stored."""
    paper: list[PaperFigures] = []

    @field_validator("game", "agents", "opponents", "model", "show", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return list(map(as_chat_model, value if isinstance(value, list | tuple) else [value]))

    @model_validator(mode="after")
    def _entries_have_the_right_kind(self) -> "Experiment":
        seats = [p for entry in self.opponents for p in (entry if isinstance(entry, list | tuple) else [entry])]
        for key, entries, fits in (
            ("game", self.game, lambda game: isinstance(game, Game)),
            ("model", self.model, lambda model: isinstance(model, BaseChatModel)),
            ("agents", self.agents, _is_player),
            ("opponents", seats, _is_player),
        ):
            for entry in entries:
                if key == "model" and isinstance(entry, Mapping):
                    raise ValueError("model takes a name or a chat model. Put its table in models, under that name")
                if not (isinstance(entry, str) or fits(entry)):
                    raise ValueError(f"{key} takes names in quotes, or objects, not a {type(entry).__name__}")
        if self.chains > 1 and not self.warmup and self.memory == "fresh":
            raise ValueError('chains needs warmup or memory = "carry"; raise games instead')
        return self

    def default_models(self) -> list[str | BaseChatModel]:
        """The models of the agents that name none. Each is crossed with every pairing."""
        return self.model or [default_model(self.base_url)]

    def model_settings(self, name: str) -> ModelSettings:
        settings = self.models[name].model_dump(exclude_unset=True) if name in self.models else {"model": name}
        for key in () if settings["model"].startswith("local:") else ("base_url", "api_key_env"):
            if getattr(self, key):
                settings.setdefault(key, getattr(self, key))
        return validate(ModelSettings, settings)


def default_model(base_url: str | None = None) -> str:
    # A server with one model, as llama-server is, takes any name.
    return os.environ.get("SOM_MODEL") or ("default" if base_url else DEFAULT_MODEL)


def _is_player(player: object) -> bool:
    if isinstance(player, Mapping):
        return player.keys() == {"player", "label"} and _is_player(player["player"])
    return hasattr(player, "ainvoke") or callable(player) or isinstance(player, str | Forecaster)


def presets() -> dict[str, dict[str, Any]]:
    entries = sorted(files("som_agents").joinpath("presets").iterdir(), key=lambda entry: entry.name)
    return {e.name.removesuffix(".toml"): tomllib.loads(e.read_text(encoding="utf-8")) for e in entries}


def load_experiment(
    source: str | Path | Mapping[str, Any] | None = None, kind: type[Experiment] = Experiment, /, **overrides: Any
) -> Experiment:
    """An experiment from a TOML file, a preset's name or a dict. Overrides of None are ignored."""
    data = dict(source or {}) if isinstance(source, Mapping | None) else _read(source)
    given = {key: value for key, value in overrides.items() if value is not None}
    if isinstance(data.get("models"), dict) and isinstance(given.get("models"), dict):
        given["models"] = data["models"] | given["models"]
    check_nesting(data | given, "The experiment")
    remember_secrets((data | given).get("models"))
    return validate(kind, data | given, models=ModelSettings, paper=PaperFigures)


def _read(source: str | Path) -> dict[str, Any]:
    if (path := Path(source).expanduser()).is_file() or path.suffix:
        return read_toml(path)
    if str(source) not in (known := presets()):
        raise unknown("preset or file", str(source), known)
    return known[str(source)]


def as_data(experiment: Experiment, *, uses_default: bool) -> dict[str, Any] | None:
    """That of a file which repeats it, with no secret. None if a game, player or model is an object."""
    games = [game_label(game) if type(game) in GAMES.values() else game for game in experiment.game]
    named = {"game": games, "agents": experiment.agents, "opponents": experiment.opponents}
    named |= {"model": experiment.default_models()} if uses_default else {}
    if not all(isinstance(entry, str) for _, entry in leaves(named)):
        return None
    data = experiment.model_dump(exclude_defaults=True, exclude={*named, "model"})
    for table in (data, *data.get("models", {}).values()):
        table |= {key: False for key in ("temperature", "top_p") if table.get(key, 0) is None}
        if options := table.get("options"):
            table["options"] = dict.fromkeys(options, HIDDEN) | redact(options)
        if url := table.get("base_url"):
            # A gateway's path may be its key.
            parts = urlsplit(url)
            path = parts.path if re.fullmatch(r"(/[a-z0-9.]{1,12})*/?", parts.path) else f"/{HIDDEN}"
            table["base_url"] = scrub(f"{parts.scheme}://{parts.netloc}{path}")
        # A key that was typed in place of its variable's name.
        if not re.fullmatch(r"[A-Z]+(_[A-Z0-9]{1,12})*", table.get("api_key_env", "KEY")):
            table["api_key_env"] = HIDDEN
    return {**_scrubbed(named), "games": experiment.games, "seed": experiment.seed, **data}


def _scrubbed(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        return {key: _scrubbed(part) for key, part in entry.items()}
    return scrub(entry) if isinstance(entry, str) else [_scrubbed(part) for part in entry]
