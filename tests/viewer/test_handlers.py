"""Who may ask, and for which files."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.cli.lab import open_in_lab
from tests.support.files import in_hub_cache
from tests.support.models import chain, parse

_AUTHORIZER = """
from jupyter_server.auth import Authorizer

class Roles(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return f"{action} {resource}" in handler.request.headers.get("Rights", "")
"""
_CONTENTS = """
from jupyter_server.services.contents.checkpoints import AsyncCheckpoints
from jupyter_server.services.contents.manager import AsyncContentsManager

class Remote(AsyncContentsManager):
    checkpoints_class = AsyncCheckpoints

    async def dir_exists(self, path):
        return True
"""


def with_weights_in(location):
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    return model.SerializeToString()


def requests_of(server):
    onnx.save(chain(), server.root / "chain.onnx")
    body = {"path": "chain.onnx", "opening": None, "commands": []}
    tab = "/onnxscope/tabs/one"
    return [("GET", "/onnxscope/code", None), ("POST", tab, body), ("DELETE", tab, None)]


def test_every_request_needs_authentication(server):
    xsrf = {"Cookie": "_xsrf=same", "X-XSRFToken": "same"}  # So that only the token is missing.
    for headers in (xsrf, xsrf | {"Authorization": "token wrong"}):
        assert [server.request(*r, headers)[0] for r in requests_of(server)] == [403] * 3
    assert server.workers() == []
    assert [server.request(*r)[0] for r in requests_of(server)] == [200, 200, 204]


def test_every_request_needs_the_right_to_read_contents_and_no_other(start, tmp_path):
    (tmp_path / "roles.py").write_text(_AUTHORIZER)
    server = start("--ServerApp.authorizer_class=roles.Roles", modules=tmp_path)

    def statuses(rights):
        headers = {"Authorization": f"token {server.lab.token}", "Rights": rights}
        return [server.request(*request, headers)[0] for request in requests_of(server)]

    assert statuses("write contents, read api, execute kernels") == [403] * 3
    assert statuses("read contents") == [200, 200, 204]


def test_paths_stay_inside_the_root(server):
    root, outside = server.root, server.root.parent
    (root / ".private").mkdir()
    for path in (outside / "m.onnx", root / ".private/m.onnx", root / ".m.onnx", root / "m.onnx"):
        onnx.save(chain(), path)
    (root / "out.onnx").symlink_to(outside / "m.onnx")
    (root / "up").symlink_to(outside)
    (root / "shy.onnx").symlink_to(root / ".private/m.onnx")
    (root / "alias.onnx").symlink_to(root / "m.onnx")
    (root / "loop.onnx").symlink_to(root / "loop.onnx")
    (root / "folder.onnx").mkdir()
    (root / "notes.txt").write_text("private")
    os.mkfifo(root / "pipe.onnx")
    absent = ["../m.onnx", "up/../m.onnx", str(outside / "m.onnx"), ".m.onnx", ".private/m.onnx"]
    absent += ["none.onnx", "loop.onnx", "folder.onnx", "pipe.onnx", "", "m\0.onnx", "m" * 5000]
    absent += ["\ud800.onnx"]
    refused = ["out.onnx", "up/m.onnx", "up/none.onnx", "shy.onnx"]
    expected = dict.fromkeys(absent, 404) | dict.fromkeys(refused, 403) | {"notes.txt": 400}
    assert {path: server.tab(path).post()[0] for path in expected} == expected
    assert server.tab("alias.onnx").send()["screens"]


def test_weights_stay_inside_the_root(server):
    root, outside = server.root, server.root.parent
    for path in (outside / "w.bin", root / ".w.bin", root / "w.bin"):
        np.array([12345, 678], np.float32).tofile(path)
    (root / "link.bin").symlink_to(outside / "w.bin")
    tab = server.tab("weights.onnx")
    for location in ("../w.bin", str(outside / "w.bin"), "link.bin", ".w.bin"):
        (root / "weights.onnx").write_bytes(with_weights_in(location))
        assert f"its data file {location!r}" in tab.send()["error"]
    (root / "weights.onnx").write_bytes(with_weights_in("w.bin"))
    assert "12345" in str(tab.send()["screens"])


def test_a_traces_referenced_model_stays_inside_the_root(server):
    root, tab = server.root, server.tab("referring.onnxtrace")
    for folder in (root, root.parent):
        for name in ("r.bin", ".r.bin"):
            np.ones(2, np.float32).tofile(folder / name)

    def reply(model, weights):
        model.write_bytes(with_weights_in(weights))
        ox.record(model).save(root / tab.path, weights="reference")
        return tab.send()

    assert "is not there" in reply(root.parent / "r1.onnx", "r.bin")["error"]
    assert "is not there" in reply(root / ".r2.onnx", "r.bin")["error"]
    assert "may not be read" in reply(root / "r3.onnx", ".r.bin")["error"]
    assert reply(root / "r4.onnx", "r.bin")["screens"]


def test_options_admit_hidden_files_and_links_into_a_folder(start, tmp_path):
    (tmp_path / "store").mkdir()
    targets = f"--OnnxScopeViewer.link_targets={tmp_path / 'store'}"
    server = start(targets, "--ContentsManager.allow_hidden=True")
    for path in (tmp_path / "store/m.onnx", tmp_path / "m.onnx", server.root / ".m.onnx"):
        onnx.save(chain(), path)
    (server.root / "stored.onnx").symlink_to(tmp_path / "store/m.onnx")
    (server.root / "other.onnx").symlink_to(tmp_path / "m.onnx")
    expected = {"stored.onnx": 200, ".m.onnx": 200, "other.onnx": 403, "../store/m.onnx": 404}
    assert {path: server.tab(path).post()[0] for path in expected} == expected


def test_a_server_whose_contents_are_not_files_shows_nothing_of_its_disk(start, tmp_path):
    (tmp_path / "remote.py").write_text(_CONTENTS)
    server = start("--ServerApp.contents_manager_class=remote.Remote", modules=tmp_path)
    onnx.save(chain(), server.root / "m.onnx")
    assert server.tab("m.onnx").post()[0] == 501


@pytest.mark.parametrize(
    "body",
    [None, [1], {"path": 1}, {"path": "m.onnx", "opening": None, "commands": [["move"], 3]}],
)
def test_a_malformed_request(server, body):
    assert server.request("POST", "/onnxscope/tabs/one", body)[0] == 400


def test_the_server_imports_nothing_heavy_for_it():
    code = """
import sys, jupyter_server.serverapp
before = set(sys.modules)
from onnxscope.viewer import _jupyter_server_extension_points
_jupyter_server_extension_points()
print(*{name.partition(".")[0] for name in set(sys.modules) - before})"""
    added = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert added - sys.stdlib_module_names <= {"onnxscope", "jupyter_server"}


def test_show_lets_the_viewer_follow_the_hub_caches_links(start, tmp_path, monkeypatch):
    model, commands = in_hub_cache(tmp_path / "hub"), []
    with monkeypatch.context() as patch:
        patch.setattr("os.execv", lambda _, command: None)
        patch.setattr("subprocess.call", commands.append)
        open_in_lab(model)
    server = start(*(option for option in commands[0] if "link_targets" in option))
    (server.root / "m.onnx").symlink_to(model)
    assert "MatMul" in str(server.tab("m.onnx").send()["screens"])
