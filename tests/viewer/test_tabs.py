"""The life of an open file: loading, changing, failing and closing."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import onnx
import psutil

import onnxscope as ox
from tests.support.lab import PATIENCE_MS
from tests.support.models import chain, failing, looping

# Python imports this as it starts, in the server and in its workers.
_WITNESS = """
import os, sys, threading

def note(frame, *_):
    code = frame.f_code
    runs_nodes = code.co_filename.endswith(("dispatch.py", "interpreter.py", "recording.py"))
    if runs_nodes and "onnxscope" in code.co_filename and code.co_argcount:
        with open(os.path.join(os.path.dirname(__file__), "executed"), "a") as log:
            print(code.co_name, file=log)

sys.settrace(note)
threading.settrace(note)
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def opened(server, name, model=None):
    onnx.save(model or chain(), server.root / name)
    tab = server.tab(name)
    assert tab.send()["screens"]
    return tab


def test_nothing_is_ever_executed(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(_WITNESS)
    server = start(modules=tmp_path)
    (server.root / "numpy.py").write_text("raise SystemExit")
    debugger = ox.debug(looping(), [[1, 2], 3])
    debugger.goto(3)
    debugger.trace.save(server.root / "half.onnxtrace")

    def message(tab, *command):
        tab.send(command)
        return tab.screen["controls"]["message"]

    tab = server.tab("half.onnxtrace")
    tab.send()
    tab.send(["move", "back"], ["value", "v"])
    assert tab.screen["controls"]["position"]["index"] == 2
    assert not tab.screen["inspector"]["value"]["editable"]
    for action in ("set_element", "fill"):
        assert "Nothing is executed here" in message(tab, action, ["v", "7"])
    last = debugger.trace.steps[0].node.id + 1
    for command in (*(["move", m] for m in ("resume", "step", "next", "finish")), ["seek", 99]):
        assert "The recording stops here" in message(tab, *command)
    assert "The recording stops here" in message(tab, "run_past", last)
    tab.send(["proceed", None], ["colour", "NaN"], ["open_tab", "Profile"])
    assert tab.screen["controls"]["position"]["index"] == 3
    assert "not running" in message(opened(server, "chain.onnx"), "move", "step")
    assert not (tmp_path / "executed").exists()

    code = "import onnxscope as ox; ox.record('root/chain.onnx')"
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=variables, check=True)
    assert (tmp_path / "executed").exists()


def test_the_server_answers_while_a_file_takes_for_ever_to_load(server):
    onnx.save(chain(), server.root / "slow.onnx")
    before = set(server.workers())
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(server.tab("slow.onnx").send)
        (worker,) = eventually(lambda: set(server.workers()) - before)
        eventually(lambda: "onnxscope.viewer.worker" in worker.cmdline())
        worker.suspend()
        try:
            assert server.request("GET", "/api/contents")[0] == 200
            opened(server, "quick.onnx")
            assert not loading.done()
        finally:
            worker.resume()
        assert loading.result()["screens"]


def test_a_command_is_answered_with_the_parts_that_changed(server):
    ox.record(chain(), [[4]]).save(server.root / "chain.onnxtrace")
    tab = server.tab("chain.onnxtrace")
    tab.send()
    _, second = tab.send(["open_tab", "Profile"], ["open_tab", "Events"])["screens"]
    assert list(second) == ["controls", "tables"]
    assert tab.send()["screens"] == []


def test_a_changed_file_is_loaded_again_and_old_commands_are_dropped(server):
    tab = opened(server, "changing.onnx")
    onnx.save(failing(), server.root / "changing.onnx")
    assert "has changed" in tab.send(["node", 1])["note"]
    assert tab.screen["controls"]["title"].endswith("3 nodes")
    assert tab.screen["inspector"]["node"] is None
    (server.root / "changing.onnx").unlink()
    assert tab.post()[0] == 404


def test_a_tab_from_before_the_server_started_gets_the_file_as_it_is_now(server):
    onnx.save(failing(), server.root / "replaced.onnx")
    tab = server.tab("replaced.onnx")
    tab.opening = "of another server"
    assert "loaded again" in tab.send()["note"]
    assert tab.screen["controls"]["title"].endswith("3 nodes")


def test_a_renamed_file_has_moved_unless_it_has_changed_too(server):
    tab = opened(server, "first.onnx")
    tab.path = (server.root / tab.path).rename(server.root / "second.onnx").name
    reply = tab.send()
    assert (reply["moved"], reply["note"]) == (True, "")
    tab.path = (server.root / tab.path).rename(server.root / "third.onnx").name
    onnx.save(failing(), server.root / tab.path)
    reply = tab.send()
    assert not reply["moved"]
    assert "has changed" in reply["note"]


def test_weights_that_go_and_come_back_are_noticed(server):
    model, weights = chain(), server.root / "outer.data"
    for weight in model.graph.initializer:
        weight.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), weight.name)
        )
    options = {"location": weights.name, "size_threshold": 0}
    onnx.save(model, server.root / "outer.onnx", save_as_external_data=True, **options)
    tab, content = server.tab("outer.onnx"), weights.read_bytes()
    tab.send()
    weights.unlink()
    assert "'outer.data' is missing" in tab.send()["error"]
    weights.write_bytes(content)
    assert tab.send()["screens"]


def test_a_damaged_file_gets_its_error(server):
    ox.record(chain()).save(path := server.root / "cut.onnxtrace")
    path.write_bytes(path.read_bytes()[:-100])
    (server.root / "cut.onnx").write_bytes(chain().SerializeToString()[:50])
    assert server.tab("cut.onnx").send()["error"].startswith("'cut.onnx' is not an ONNX model")
    assert server.tab(path.name).send()["error"].startswith("Cannot open the trace 'cut.onnxtrace'")


def test_a_worker_that_dies_takes_only_its_tab_along(start):
    server = start()
    doomed = opened(server, "a.onnx")
    (worker,) = server.workers()
    other = opened(server, "b.onnx")
    worker.kill()
    assert "has stopped" in doomed.send(["fold", None])["error"]
    assert other.send(["fold", None])["screens"]
    doomed.opening = None
    assert doomed.send()["screens"]


def test_only_so_many_files_stay_open_and_none_outlives_the_server(serving, tmp_path):
    with serving(tmp_path, "--OnnxScopeViewer.max_open_files=2") as server:
        first, second = opened(server, "1.onnx"), opened(server, "2.onnx")
        first.send()
        third = opened(server, "3.onnx")
        eventually(lambda: len(server.workers()) == 2)
        assert first.send(["fold", None])["note"] == ""
        assert second.send()["screens"] == []
        assert "closed to save memory" in second.send(["fold", None])["note"]
        assert third.send()["screens"] == []
        onnx.save(failing(), server.root / "3.onnx")
        assert "has changed" in third.send()["note"]
        assert third.screen["controls"]["title"].endswith("3 nodes")
        third.close()
        first.close()
        workers = eventually(lambda: len(found := server.workers()) == 1 and found)
    assert psutil.wait_procs(workers, PATIENCE_MS / 1000)[1] == []


def test_a_file_that_nobody_looks_at_is_closed(start):
    server = start("--OnnxScopeViewer.idle_seconds=0.1")
    opened(server, "m.onnx")
    eventually(lambda: not server.process.children())
