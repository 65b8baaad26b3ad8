"""What is loaded and when, what a failure says, and how the process ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from som_agents.core.errors import BadInput, SomError
from som_agents.llm.local.files import model_folder
from som_agents.models.local import ChatLocal

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY: dict[str, Any] = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SESSION = """
import os, sys, threading
environment = dict(os.environ)
from som_agents.models.local import ChatLocal

def refuse_the_network(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event

model = ChatLocal(model=sys.argv[1])
assert "torch" not in sys.modules and threading.active_count() == 1 and os.environ == environment
sys.addaudithook(refuse_the_network)
model.invoke("Hi", max_tokens=1)

assert "GOMP_SPINCOUNT" not in os.environ
import torch
threading.Timer(0.3, print, [torch.get_num_threads()], {"flush": True}).start()
try:
    model.batch(["Hi", "Ho"], regex="[a-z ]{50000}", max_tokens=8000)
except KeyboardInterrupt:
    sys.exit(130)
"""


def save_tiny(folder: Path, kind: Any = AutoModelForCausalLM) -> str:
    tokenizer: Any = AutoTokenizer.from_pretrained(model_folder(NAME))
    tokenizer.chat_template = None
    tokenizer.save_pretrained(folder)
    kind.from_config(LlamaConfig(vocab_size=len(tokenizer), **TINY)).save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_a_process_loads_late_stays_offline_and_silent_and_ends_cleanly_on_ctrl_c() -> None:
    model_folder(NAME)
    command, pipe = [sys.executable, "-c", SESSION, NAME], subprocess.PIPE
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    del environment["GOMP_SPINCOUNT"]
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment) as process:
        try:
            assert process.stdout is not None
            threads = process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (threads, *process.communicate(timeout=60), process.returncode) == ("1\n", "", "", 130)
        finally:
            process.kill()


def test_every_waiting_call_learns_that_the_model_is_missing_and_a_later_one_tries_again(
    tmp_path: Path,
) -> None:
    model = ChatLocal(model=str(tmp_path / "model"), max_tokens=1)
    for error in model.batch(["a", "b", "c"], return_exceptions=True):
        assert isinstance(error, SomError)
        assert "neither a folder nor a Hugging Face id" in str(error)
    save_tiny(tmp_path / "model")
    assert model.invoke("a").response_metadata["token_entropies"]


def test_a_model_that_cannot_be_downloaded_says_what_to_do(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SomError, match=r"Could not download 'nobody/nothing'.*Check the connection"):
        ChatLocal(model="nobody/nothing").invoke("Hi")


def test_pickled_weights_are_refused(tmp_path: Path) -> None:
    save_tiny(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(SomError, match="only safetensors"):
        ChatLocal(model=str(tmp_path)).invoke("Hi")


def test_code_that_comes_with_a_model_never_runs(tmp_path: Path) -> None:
    save_tiny(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "novel", "auto_map": {"AutoConfig": "novel.Config"}}')
    (tmp_path / "novel.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(SomError, match="without custom code"):
        ChatLocal(model=str(tmp_path)).invoke("Hi")
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_made_up(tmp_path: Path) -> None:
    with pytest.raises(SomError, match="lm_head"):
        ChatLocal(model=save_tiny(tmp_path, kind=AutoModel)).invoke("Hi")


def test_an_unknown_device_is_bad_input() -> None:
    with pytest.raises(BadInput, match="abacus"):
        ChatLocal(model=NAME, device="abacus").invoke("Hi")
