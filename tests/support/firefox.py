"""Drives the system's Firefox, which Playwright cannot, through WebDriver BiDi on loopback."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")

# Firefox would otherwise call home as it starts.
OFFLINE = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.startup.page": 0,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}


def until(found, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline, f"Firefox never gave {what}"
        time.sleep(0.1)
    return value


class Tab:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=120)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def do(self, method, **params):
        return self._send(method, context=self._context, **params)

    def evaluate(self, expression):
        done = self._send(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert done["type"] == "success", done
        return done["result"]

    def find(self, selector, text=""):
        """Waits for a visible element that holds the text."""
        query = f"[...document.querySelectorAll({json.dumps(selector)})]"
        search = f"{query}.find(node => node.checkVisibility() && node.textContent.includes({json.dumps(text)}))"
        return until(lambda: self.evaluate(search).get("sharedId"), f"{selector} with {text!r}", 30), search

    def click(self, selector, text=""):
        element, search = self.find(selector, text)
        self.evaluate(f"{search}.scrollIntoView({{block: 'center', inline: 'center'}})")
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": {"sharedId": element}}}
        actions = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self.do("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])


@contextmanager
def firefox(profile):
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in OFFLINE.items()))
    command = [
        FIREFOX,
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port",
        "0",
        "about:blank",
    ]
    environment = os.environ | {"HOME": str(profile), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            address = profile / "WebDriverBiDiServer.json"
            port = json.loads(until(lambda: address.exists() and address.read_text(), "its port"))["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, open_timeout=60) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
