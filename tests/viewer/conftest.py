"""Jupyter servers with the built wheel's extension, and a client that does what a tab does."""

import json
import os
import secrets
import sys
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.lab import PATIENCE_MS, running_lab


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:  # It ended after it was listed.
        return False


class Server:
    def __init__(self, lab):
        self.lab, self.root = lab, lab.folder
        (info,) = self.root.glob(".home/runtime/jpserver-*.json")
        self.process = psutil.Process(json.loads(info.read_text())["pid"])

    def request(self, method, address, body=None, headers=None):
        """Return the status and the JSON. By default the request has the token."""
        if headers is None:
            headers = {"Authorization": f"token {self.lab.token}"}
        connection = HTTPConnection(urlsplit(self.lab.url).netloc, timeout=PATIENCE_MS / 1000)
        try:
            connection.request(method, address, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        finally:
            connection.close()

    def workers(self):
        return [child for child in self.process.children() if is_alive(child)]

    def tab(self, path):
        return Tab(self, path)


class Tab:
    def __init__(self, server, path):
        self.server, self.path = server, path
        self.address = f"/onnxscope/tabs/{secrets.token_hex(4)}"
        self.opening, self.screen = None, {}

    def post(self, *commands, headers=None):
        body = {"path": self.path, "opening": self.opening, "commands": commands}
        return self.server.request("POST", self.address, body, headers)

    def send(self, *commands):
        status, reply = self.post(*commands)
        assert status == 200, reply
        self.opening = reply["opening"]
        for screen in reply.get("screens", ()):
            self.screen |= screen
        return reply

    def close(self):
        assert self.server.request("DELETE", self.address)[0] == 204


@pytest.fixture(scope="session")
def serving(installed_wheel):
    @contextmanager
    def serving(root, *options, modules=None):
        """`modules` is one more folder for Python to import from."""
        command = [sys.executable, "-P", "-m", "jupyter_server", "--allow-root", *options]
        path = os.pathsep.join(map(str, filter(None, (installed_wheel["PYTHONPATH"], modules))))
        root.mkdir(exist_ok=True)
        with running_lab(root, command, installed_wheel | {"PYTHONPATH": path}) as lab:
            yield Server(lab)

    return serving


@pytest.fixture(scope="module")
def server(serving, tmp_path_factory):
    """Its root has a folder around it, for what must stay out of reach."""
    with serving(tmp_path_factory.mktemp("outside") / "root") as server:
        yield server


@pytest.fixture
def start(serving, tmp_path):
    """Start a server with options of its own, for the length of one test."""
    with ExitStack() as stack:
        yield lambda *options, **more: stack.enter_context(
            serving(tmp_path / "root", *options, **more)
        )
