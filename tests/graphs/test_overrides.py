"""Prompts replaced without copying a graph."""

import pytest

import som_agents
from som_agents.core.errors import BadInput
from som_agents.games import GuessAverage
from som_agents.graphs import ModelClient, direct, k_level, mixed, reflexion, self_refine, som, strategist, tot
from som_agents.llm.overrides import KINDS
from tests.support.embeddings import WordEmbeddings
from tests.support.games import HighCard, play_out
from tests.support.models import ScriptedModel


def test_a_template_replaces_the_question_and_keeps_the_form_of_the_reply():
    model, game = ScriptedModel(), HighCard()
    client = ModelClient(model, prompts={"system": "Sei kühn. {rules}", "move": "{seat}: {notes} Wähle {legal}."})
    direct(client).invoke({"view": game.view("P2")})
    system, question, form = model.prompts[0].split("\n")
    assert system == f"Sei kühn. {game.rules()}"
    assert question == f"P2: Your card is {game.cards['P2']}. Wähle one of bet, fold."
    assert form.startswith("Reply in JSON")


def test_a_simulated_rival_gets_no_secret_through_a_template():
    model, game = ScriptedModel(), HighCard()
    k_level(ModelClient(model, prompts={"answer": "Imagine {seat}. {notes}"})).invoke({"view": game.view("P1")})
    imagined = [prompt for prompt in model.prompts if "Imagine" in prompt]
    assert len(imagined) == 2 and not any("Your card" in prompt for prompt in imagined)


def test_each_step_of_the_methods_can_be_reworded():
    asked = set()
    prompts = {kind: lambda view, default, kind=kind: asked.add(kind) or default for kind in KINDS}
    client, view = ModelClient(ScriptedModel(), prompts=prompts), play_out(GuessAverage(seats=3), steps=2).view("P1")
    modellers = [som(client, variant=variant, embedder=WordEmbeddings()) for variant in ("full", "llm-only")]
    for agent in (k_level(client), reflexion(client), self_refine(client), tot(client), *modellers):
        agent.invoke({"view": view}, context={"seed": 0})
    assert asked >= set(KINDS) - {"believe", "probe", "match", "advise", "priority"}


def test_the_strategists_own_kinds_can_be_reworded(caplog, no_report):
    model, prompts = ScriptedModel(), {"advise": "{default} Be frank.", "priority": "{default}", "move": "Move."}
    agent = strategist(ModelClient(model, prompts=prompts), som=False, levels=0)
    som_agents.play("guess-average:seats=3,rounds=4", agent, "random")
    assert any("Be frank." in prompt for prompt in model.prompts)
    assert "no effect" not in caplog.text


def test_a_spec_takes_a_file_of_prompts(tmp_path):
    (path := tmp_path / "prompts.toml").write_text('move = "{default} Be bold."')
    model = ScriptedModel()
    som_agents.play("guess-average:rounds=1", f"cot:prompts='{path}'", "random", model=model)
    assert "What is your number? Be bold." in model.prompts[0]


@pytest.mark.parametrize(
    ("prompts", "cause"),
    [
        ({"mvoe": "x"}, "Did you mean 'move'"),
        ({"move": "{histroy}"}, "Did you mean 'history'"),
        ({"move": "{seat.__class__}"}, "Unknown field"),
        ({"move": "a { b"}, "not a template"),
        ({"move": 3}, "must be text"),
        ("absent.toml", "absent.toml"),
    ],
)
def test_a_bad_prompt_is_refused_when_the_agent_is_built(prompts, cause):
    with pytest.raises(BadInput, match=cause):
        ModelClient(ScriptedModel(), prompts=prompts)


@pytest.mark.parametrize(
    ("method", "kind", "is_used"),
    [(direct, "predict", False), (tot, "move", False), (k_level, "answer", True), (mixed, "evaluate", True)],
)
def test_a_prompt_that_no_step_uses_is_named_once(method, kind, is_used, caplog):
    agent = method(ModelClient(ScriptedModel(), prompts={kind: "{default}", "system": "{rules}"}))
    for _ in range(2):
        agent.invoke({"view": GuessAverage(seats=2).view("P1")})
    assert caplog.text.count(f"given for '{kind}' have no effect") == (not is_used)
