"""A headless Firefox, driven by WebDriver BiDi. Playwright can only drive a build of its own."""

import json
import os
import shutil
import subprocess
import time
from contextlib import closing, contextmanager

import websocket

from tests.support.lab import PATIENCE_MS

# Remote control itself turns off updates, Safe Browsing, experiments and the like.
_QUIET = {
    "app.normandy.enabled": False,
    "browser.region.update.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}


def find_firefox():
    """Return $FIREFOX or one on the PATH, or None."""
    names = filter(None, (os.environ.get("FIREFOX"), "firefox-esr", "firefox"))
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def running_firefox(profile):
    """Start Firefox with a new profile in that folder, and yield its `Tab`."""
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(to)});" for name, to in _QUIET.items())
    (profile / "user.js").write_text("\n".join(lines))
    options = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    variables = os.environ | {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen([find_firefox(), *options], env=variables) as process:
        try:
            notice = profile / "WebDriverBiDiServer.json"
            server = json.loads(_once(lambda: notice.exists() and notice.read_text(), "Firefox"))
            address = "ws://{ws_host}:{ws_port}/session".format(**server)
            socket = websocket.create_connection(address, PATIENCE_MS / 1000, suppress_origin=True)
            with closing(socket):
                yield Tab(socket)
        finally:
            process.terminate()


def _once(look, what):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not (found := look()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}"
        time.sleep(0.05)
    return found


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self.errors = []
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.create", type="tab")["context"]
        self._call("session.subscribe", events=["log.entryAdded"], contexts=[self._context])

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def wait_for(self, expression):
        """Return an expression's value in BiDi's form, once it is truthy."""
        options = {"target": {"context": self._context}, "awaitPromise": False}

        def evaluate():
            answer = self._call("script.evaluate", expression=f"({expression}) || null", **options)
            return answer["result"] if answer["result"]["type"] != "null" else None

        return _once(evaluate, expression)

    def element(self, selector, text=""):
        """Wait for an element that takes up room and contains the text."""
        return self.wait_for(f"""[...document.querySelectorAll({json.dumps(selector)})].find(
            e => e.getBoundingClientRect().height && e.textContent.includes({json.dumps(text)}))""")

    def click(self, selector, text=""):
        origin = {"type": "element", "element": self.element(selector, text)}
        steps = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        self._call("input.performActions", context=self._context, actions=[mouse])

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": 0, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv()))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]
