"""Prose before a constrained answer, banned words and chat templates, with logits that a script chooses."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
from llguidance import LLTokenizer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from som_agents import chat_model
from som_agents.games import Undercover
from som_agents.games.spaces import Choice, Number, Record, Several, Text
from som_agents.games.undercover import load_pairs
from som_agents.graphs import ModelClient, direct
from som_agents.llm.local.files import model_folder
from som_agents.llm.local.generation import Generation
from som_agents.llm.local.grammar import Constraint, form_of
from som_agents.llm.local.request import Options, Request, Weights
from som_agents.llm.local.vocabulary import Vocabulary
from som_agents.llm.reader import read
from som_agents.llm.schema import Prose, json_schema
from tests.support.models import TINY_MODEL

NUMBER = Number(10, 99)
END = 256


def vocabulary(template=None):
    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    bytewise = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token="<end>", chat_template=template)
    config = SimpleNamespace(get_text_config=lambda: SimpleNamespace(vocab_size=len(symbols)))
    return Vocabulary(SimpleNamespace(config=config, generation_config=SimpleNamespace(eos_token_id=END)), tokenizer)


BYTES = vocabulary()


def reply_of(fields, wanted, max_tokens=4000):
    """The reply of a model that would say the `wanted` texts, with an end token after each, come what may."""
    form = {"type": "json_schema", "json_schema": {"schema": json_schema(Record(fields), local=True)}}
    options = Options(temperature=0, top_p=1, max_tokens=max_tokens, response_format=form)
    request = Request(Weights("script"), 0, [{"role": "user", "content": "Move?"}], options)
    generation, noise = Generation(request, BYTES, None), np.random.default_rng(0)
    tokens = iter([token for text in wanted for token in (*BYTES.tokens(text), END)])
    while not generation.done:
        logits = noise.random(END + 1, dtype=np.float32)
        logits[next(tokens, END)] = 9
        generation.advance(logits[None], [])
    return request.future.result()


def reasoned(chars):
    return {"reasoning": Prose(chars, name="reasoning"), "answer": NUMBER}


def test_the_end_of_the_prose_leads_to_the_answer():
    reply = reply_of(reasoned(1600), ['They say "40".\nSo {32}.', "32"])
    assert reply.text == 'They say "40".\nSo {32}.\n\n{"answer": 32}'
    assert reply.response_metadata["finish_reason"] == "stop"
    assert len(reply.response_metadata["token_entropies"]) == 2


def test_a_long_reply_is_led_to_a_conclusion_at_the_end_of_a_sentence():
    prose, conclusion, answer = reply_of(reasoned(400), ["It is 0.8 of the mean. " * 15 + "\nMore"]).text.split("\n\n")
    assert 280 <= len(prose) < 310 and prose.endswith("mean.")
    assert conclusion.startswith("In conclusion, It is") and "More" not in conclusion
    assert NUMBER.allows(json.loads(answer)["answer"])


@pytest.mark.parametrize(("chars", "max_tokens"), [(20, 4000), (160, 4000), (1600, 4000), (1600, 300), (1600, 40)])
def test_a_model_that_never_stops_still_answers(chars, max_tokens):
    reply = reply_of(reasoned(chars), ["and so on " * 500], max_tokens)
    assert reply.response_metadata["finish_reason"] == "stop"
    assert len(reply.text.rpartition("\n\n")[0]) <= chars
    assert NUMBER.allows(read(reply.text, NUMBER))


def test_free_text_alone_needs_no_json():
    assert reply_of({"answer": Prose(160, name="reply")}, ["Bid less."]).text == "Bid less."


@pytest.mark.parametrize("word", ["tea", "ice cream", "café", "c++", "answer", 'a"/b'])
def test_no_banned_word_gets_through(word):
    clue, rng = Text(30, forbidden=[word, "sun"]), random.Random(0)
    spellings = [
        word,
        word.upper(),
        word.title(),
        word.replace(" ", "-"),
        word.replace(" ", ""),
        "Sun",
        "hot",
        "\\u0074",
    ]
    for _ in range(10):
        wanted = rng.choice(" -(").join(rng.choices(spellings, k=8))
        assert clue.allows(json.loads(reply_of({"answer": clue}, [wanted]).text)["answer"])


def test_a_ban_leaves_other_text_and_other_fields_alone():
    clue = Text(30, forbidden=["tea"])
    assert reply_of({"answer": clue}, ['steam, ten"']).text == '{"answer": "steam, ten"}'
    fields = {"drink": Choice(["tea"]), "n": NUMBER, "clues": Several(clue, 1, 3), "last": clue}
    form = Record(fields, optional=["last"])
    assert form.allows(json.loads(reply_of({"answer": form}, ["tea " * 50]).text)["answer"])


@pytest.mark.slow
def test_a_real_vocabulary_can_keep_to_the_ban_of_every_built_in_word():
    tokenizer = LLTokenizer((model_folder(TINY_MODEL.removeprefix("local:")) / "tokenizer.json").read_text("utf-8"))
    for pair in load_pairs(None):
        schema = json_schema(Record({"answer": Text(1000, forbidden=pair)}), local=True)
        asked = {"type": "json_schema", "json_schema": {"schema": schema}}
        _, grammars = form_of(Options(temperature=0, top_p=1, max_tokens=9, response_format=asked))
        constraint = Constraint(tokenizer, *grammars)
        for token in tokenizer.tokenize_str(f'{{"answer": "It is like a {pair[0]}'):
            if not constraint.allowed()[token]:
                break
            constraint.accept(token)
        else:
            pytest.fail(f"{pair[0]} got through")
        assert tokenizer.decode_str([token]).strip() in pair[0]


def test_a_model_that_is_told_to_say_its_word_cannot():
    game = Undercover(words=[["strawberry", "sunglasses"]], clue_chars=30)
    client = ModelClient(chat_model(TINY_MODEL), attempts=1, prompts={"system": "{notes}", "move": "Say your word."})
    view = game.view("P1")
    assert view.legal.allows(direct(client).invoke({"view": view}, context={"seed": 0})["decision"]["action"])


HEADER = (
    "{% if '/system_override' in messages[0].content %}{{ messages[0].content.replace('/system_override', '') }}"
    "{% else %}Today: {{ strftime_now('%d %B %Y') }}. {{ messages[0].content }}{% endif %}"
    "{% if enable_thinking is not defined or enable_thinking %} /think{% endif %}"
)


@pytest.mark.parametrize(
    ("role", "thinking", "prompt"),
    [("system", False, "Rules."), ("system", True, "Rules. /think"), ("user", False, "Today: 01 July 2025. Rules.")],
)
def test_a_template_is_the_same_every_day_and_thinks_only_if_asked(role, thinking, prompt):
    tokens, _ = vocabulary(HEADER).prompt([{"role": role, "content": "Rules."}], thinking=thinking)
    assert BYTES.text(tokens, constrained=False) == prompt
