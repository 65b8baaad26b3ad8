"""A run posts to an OpenAI-compatible server by itself, and must do just what the model's `ainvoke` would."""

import shutil
import socketserver
import ssl
import subprocess
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler

from som_agents import RunIncomplete, chat_model, play
from som_agents.results.store import Store
from tests.support.server import FakeServer

pytestmark = pytest.mark.usefixtures("quick_retries", "no_report")

SHORT = "guess-average:rounds=1,seats=2"


def went_through_the_sdk(server):
    return "x-stainless-retry-count" in server.headers


class Listener(BaseCallbackHandler):
    heard = 0

    def on_llm_end(self, response, **more):
        self.heard += 1


def stored_replies(results):
    with Store.open(results.folder) as store:
        return [row["reply"] for row in store.rows("SELECT reply FROM calls")]


@pytest.mark.parametrize("name", ["gpt-4o", "o3-mini"])
def test_a_callback_hears_of_each_call_and_both_ways_send_and_store_the_same(name, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-hunter2")
    monkeypatch.setenv("OPENAI_ORG_ID", "ours")
    options = {"stop": ["¶"], "extra_body": {"top_k": 5}}
    plain, observed = (chat_model(f"openai:{name}", base_url=server.url, options=options) for _ in range(2))
    observed.callbacks = [listener := Listener()]
    seen = []
    for model in (plain, observed):
        results = play(SHORT, "cot", "random", model=model)
        assert went_through_the_sdk(server) == (model is observed)
        login = [server.headers[header] for header in ("Authorization", "OpenAI-Organization")]
        seen.append((server.requests.pop(), login, stored_replies(results)))
    assert seen[0] == seen[1] and listener.heard == 1


def test_an_option_of_the_client_is_honoured(server):
    model = chat_model("fake", base_url=server.url, options={"organization": "theirs"})
    play(SHORT, "direct", "random", model=model)
    assert went_through_the_sdk(server) and server.headers["OpenAI-Organization"] == "theirs"


def test_a_proxy_is_used_unless_the_host_is_exempt(server, monkeypatch):
    with FakeServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        play(SHORT, "direct", "random", model="fake", base_url=server.url)
        assert (len(proxy.requests), len(server.requests)) == (1, 0)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        play(SHORT, "direct", "random", model="fake", base_url=server.url)
        assert (len(proxy.requests), len(server.requests), went_through_the_sdk(server)) == (1, 1, False)


def test_a_redirect_is_followed_and_the_key_stays_behind(server):
    with FakeServer(fault=lambda body: (307, "Moved", ("Location", f"{server.url}/chat/completions"))) as old:
        results = play("guess-average:rounds=3,seats=2", "direct", "random", model="fake", base_url=old.url)
    assert (results.usage["calls"], results.usage["retries"], len(old.requests), server.keys) == (3, 0, 4, {None})


@pytest.mark.skipif(not shutil.which("openssl"), reason="It makes a certificate with openssl.")
def test_a_certificate_must_be_trusted(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    with FakeServer(tls=tls) as server:
        for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
            monkeypatch.delenv(variable, raising=False)
        with pytest.raises(RunIncomplete, match=r"Cannot reach.*certificate"):
            play(SHORT, "direct", "random", model="fake", base_url=server.url)
        assert not server.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert play(SHORT, "direct", "random", model="fake", base_url=server.url).usage["calls"] == 1
        assert not went_through_the_sdk(server)


def test_a_reply_that_is_not_http_is_no_complaint_about_a_setting(caplog):
    class Babble(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"Welcome to the database\r\n\r\n")
            while self.request.recv(65_536):
                pass

    with socketserver.TCPServer(("127.0.0.1", 0), Babble) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(RunIncomplete, match=r"failed 10 times in a row \(a reply that is not HTTP"):
            play(SHORT, "direct", "random", model="fake", base_url=f"http://127.0.0.1:{other.server_address[1]}/v1")
        other.shutdown()
    assert "rejects" not in caplog.text
