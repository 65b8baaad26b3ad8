"""Any of our agents as a player in TextArena's own loop."""

from langchain_core.language_models import BaseChatModel

from som_agents.api import make_agent
from som_agents.core.errors import BadInput, import_extra
from som_agents.games import View
from som_agents.games.outside import text_forms
from som_agents.graphs.agent import Agent, Decision


class TextArenaAgent:
    """Takes TextArena's observation and returns the bare move. The reasoning stays in `decision`.

    TextArena gives it prose and no events, so it has nothing to learn from.

    Args:
        agent: A spec or a compiled graph.
        model: The model for a spec.

    Example:
        >>> import textarena
        >>> env = textarena.make("KuhnPoker-v0", max_rounds=1)
        >>> _ = env.reset(num_players=2, seed=0)
        >>> move = TextArenaAgent("direct")(env.get_observation()[1])
    """

    def __init__(self, agent: str | Agent = "direct", model: str | BaseChatModel | None = None) -> None:
        # TextArena's agent wrappers accept only its own kind.
        import_extra("textarena", "textarena").Agent.register(TextArenaAgent)
        self.agent = make_agent(agent, model) if isinstance(agent, str) else agent
        self.decision: Decision | None = None

    def __call__(self, observation: str) -> str:
        if not isinstance(observation, str):
            raise BadInput("The observation must be text: make the game with its default wrappers, not as -raw.")
        known = text_forms.recognize(observation)
        form = known.form(observation)
        public = form.public or form.legal
        seat, rival = ("P1", "P0") if "You are Player 1" in observation.lstrip().partition("\n")[0] else ("P0", "P1")
        view = View(
            rules=known.rules or text_forms.ANY_RULES,
            seat=seat,
            players={seat: {"legal": public}, rival: {"legal": form.reply or public}},
            to_move=[seat, rival] if known.together else [seat],
            private={"notes": text_forms.notes(observation), "legal": form.legal},
            situation="The game is on.",
            secrets=True,
        )
        decision = self.agent.invoke({"view": view, "memory": {}})["decision"]
        self.decision = decision
        return form.spell(form.tidy(decision["action"]))
