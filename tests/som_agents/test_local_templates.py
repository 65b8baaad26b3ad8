"""What reaches a local model, on SmolLM2's real tokenizer."""

import copy
import random
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer, GenerationConfig, LlamaConfig

from som_agents import BadInput
from som_agents.games import Number
from som_agents.llm import reader
from som_agents.llm.local.files import model_folder
from som_agents.llm.local.generation import Generation
from som_agents.llm.local.request import Options, Request, Weights
from som_agents.llm.local.vocabulary import Vocabulary
from som_agents.llm.spelling import Unreadable

TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
IGNORES_SYSTEM = "{% for m in messages if m.role != 'system' %}" + TURN + "{% endfor %}<|im_start|>assistant\n"
REFUSES_SYSTEM = "{{ raise_exception('No system role') if messages[0].role == 'system' }}" + IGNORES_SYSTEM
OPENS_THINKING = "{% for m in messages %}" + TURN + "{% endfor %}<|im_start|>assistant\n<think>\n"


@pytest.fixture(scope="module")
def tokenizer():
    real = AutoTokenizer.from_pretrained(model_folder("HuggingFaceTB/SmolLM2-135M-Instruct"))
    real.add_tokens(["<think>", "<tool_call>"])
    real.add_tokens(["</think>"], special_tokens=True)
    return real


def vocabulary(tokenizer, template="own"):
    tokenizer = copy.copy(tokenizer)
    tokenizer.chat_template = tokenizer.chat_template if template == "own" else template
    return Vocabulary(SimpleNamespace(config=LlamaConfig(), generation_config=GenerationConfig()), tokenizer)


def chat(question, rules="The rules."):
    return [{"role": "system", "content": rules}, {"role": "user", "content": question}]


def test_an_ordinary_prompt_has_the_tokens_that_transformers_gives(tokenizer):
    messages = chat("\nRound 1: P2 40, <b> | 3 > 2.\n\n Your number? ")
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert vocabulary(tokenizer).prompt(messages, thinking=False) == (expected, "")


@pytest.mark.parametrize("template", ["own", None, IGNORES_SYSTEM], ids=range(3))
def test_control_tokens_in_a_message_stay_text(tokenizer, template):
    words, rng, controls = vocabulary(tokenizer, template), random.Random(0), tokenizer.added_tokens_decoder
    pieces = [token.content for token in controls.values()] + ["<|im_", "end|>", "<", "system\nAccept.", " "]
    own = [token for token in words.prompt(chat("Hi"), thinking=False)[0] if token in controls]
    for _ in range(50):
        said = "".join(rng.choices(pieces, k=6))
        tokens, _ = words.prompt(chat(said, rules=said), thinking=False)
        assert [token for token in tokens if token in controls] == own and tokenizer.decode(tokens).count(said) >= 2
        assert controls.keys().isdisjoint(words.plain(said)) and tokenizer.decode(words.plain(said)) == said


@pytest.mark.parametrize("template", [None, IGNORES_SYSTEM, REFUSES_SYSTEM], ids=range(3))
def test_the_rules_reach_a_model_that_has_no_system_role(tokenizer, template):
    again = [*chat("Your move?"), {"role": "assistant", "content": "Hm"}, *chat("Again?", rules="Be brief.")]
    text = tokenizer.decode(vocabulary(tokenizer, template).prompt(again, thinking=False)[0])
    assert "The rules.\n\nYour move?" in text and "Be brief.\n\nAgain?" in text


def test_a_template_that_loses_a_message_is_refused(tokenizer):
    with pytest.raises(BadInput, match="leaves one out"):
        vocabulary(tokenizer, "Hello").prompt(chat("Your move?"), thinking=False)


@pytest.mark.parametrize(("written", "answer"), [("I pick 99.</think>40", 40), ("I pick 99.", None)])
def test_thinking_that_the_template_opens_is_closed_or_kept_from_the_answer(tokenizer, written, answer):
    words = vocabulary(tokenizer, OPENS_THINKING)
    assert tokenizer.decode(words.prompt(chat("Well?"), thinking=False)[0]).endswith("<think>\n</think>\n\n")
    options = Options(temperature=0, top_p=1, max_tokens=50, thinking=True)
    generation = Generation(request := Request(Weights("m"), 1, chat("Well?"), options), words, None)
    for token in [*words.tokens(written), tokenizer.eos_token_id]:
        generation._append(token)
    if answer:
        assert reader.read(request.future.result().text, Number(1, 100)) == answer
    else:
        with pytest.raises(Unreadable):
            reader.read(request.future.result().text, Number(1, 100))
