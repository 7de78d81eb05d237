"""Saving a capture, and opening one where PyTorch is missing.

`STORED` was saved by the first version of the format, and is never saved again. It is a call of

    def forward(self, x, scale):        # model.py:10
        y = self.linear(x) * scale      # The weight is [[1, 2], [3, 4]], and the bias [0.5, -0.5].
        y.relu_()
        return {"y": y, "half": y.bfloat16()}

in training mode, with x = [[1, -1], [2, 0]] and scale = 2.
"""

import json
import zipfile
from dataclasses import astuple

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.pytorch.capturing import log_of
from onnxscope.trace.saved import read_saved
from tests.pytorch.support import ROOT, assert_same, python, steps

STORED = ROOT / "tests/data/captures/version-1.onnxcapture"
TRACE = ROOT / "tests/data/traces/version-2.onnxtrace"
WITHOUT_PYTORCH = """
import pickle, sys
sys.modules["torch"] = None
import onnxscope as ox
pickle.load = pickle.loads = None
comparison = ox.compare(sys.argv[1], sys.argv[2])
print(comparison.ok, comparison)
"""


def export(scale):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        g (float[2,2] x) => (float[2,2] y, bfloat16[2,2] half)
        <float[2,2] w = {{1, 2, 3, 4}}, float[2] b = {{0.5, -0.5}}, float s = {{{scale}}}>
        {{
            linear = Gemm<transB = 1>(x, w, b)
            scaled = Mul(linear, s)
            y = Relu(scaled)
            half = Cast<to = 16>(y)
        }}
    """)


def edited(path, member, edit):
    """Write a copy of `STORED` in which one JSON member is changed."""
    with zipfile.ZipFile(STORED) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, json.dumps(edit(json.loads(data))) if name == member else data)
    return path


def test_the_first_version_still_opens():
    capture = ox.open_capture(STORED)
    assert capture.inputs["x"].tolist() == [[1, -1], [2, 0]]
    assert capture["linear"].tolist() == [[-0.5, -1.5], [2.5, 5.5]]
    assert capture["y"].tolist() == capture["half"].tolist() == [[0, 0], [5, 11]]
    assert (capture["half"].dtype.name, capture.result) == ("bfloat16", None)
    assert str(steps(capture)[2].line) == "model.py:12: y.relu_()"
    assert capture.notes[0].startswith("The module is in training mode.")
    assert ox.compare(export(2), STORED).ok


@pytest.mark.parametrize("limit", [None, 1])
def test_a_round_trip(torch, nn, module_of, tmp_path, limit):
    def forward(self, x, scale):
        y = self.f(x).clamp(max=float("inf")) * scale
        return {"y": y.T, "half": y.bfloat16(), "none": y[:0], "is_large": y.sum() > x.shape[0]}

    module, x = module_of(forward, f=nn.Linear(100, 100)).train(), torch.randn(8, 100)
    capture, path = ox.capture(module, x, 0.5, memory_limit=limit), tmp_path / "a.onnxcapture"
    capture.save(path)
    ox.open_capture(path).save(path)
    opened = ox.open_capture(path)
    for name, tensor in module(x, 0.5).items():
        assert_same(opened.outputs[name], tensor)
    assert ([*opened], repr(opened)) == ([*capture], repr(capture))
    ours, theirs = log_of(opened), log_of(capture)
    assert [*map(astuple, ours.operations)] == [*map(astuple, theirs.operations)]
    assert ours.settings == theirs.settings
    np.testing.assert_equal([*ours.weights.items()], [*theirs.weights.items()])
    np.testing.assert_equal(ours.values, theirs.values)
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["manifest.json", "tensors.bin", "values.json", "call.json"]
    assert str(ROOT).encode() not in path.read_bytes()


def test_a_new_capture_is_compared_without_pytorch(torch, nn, module_of, tmp_path):
    def forward(self, x):
        y = self.linear(x) * 2
        return y.relu(), y.relu().bfloat16()

    linear = nn.Linear(2, 2)
    linear.load_state_dict(
        {"weight": torch.tensor([[1.0, 2], [3, 4]]), "bias": torch.tensor([0.5, -0.5])}
    )
    ox.capture(module_of(forward, linear=linear), torch.rand(2, 2)).save(tmp_path / "call")
    onnx.save(export(3), tmp_path / "m.onnx")
    report = python(WITHOUT_PYTORCH, tmp_path / "m.onnx", tmp_path / "call")
    assert report.startswith("False")
    assert f"test_file.py:{forward.__code__.co_firstlineno + 1}: y = self.linear(x) * 2" in report


def test_text_from_a_file_stays_printable(tmp_path):
    def steering(content):
        text = json.dumps(content)
        for word in ("model.py", "relu_", "linear", '"x'):
            text = text.replace(word, word + r"\u001b")
        return json.loads(text)

    capture = ox.open_capture(edited(tmp_path / "a", "call.json", steering))
    log = log_of(capture)
    texts = [f"{each.name} {each.module} {each.line}" for each in log.operations]
    texts += [each.name for each in log.weights.values()] + repr(capture).splitlines()
    assert r"relu_\x1b  model.py\x1b:12: y.relu_\x1b()" in texts
    assert all(map(str.isprintable, texts))


def test_every_truncation(tmp_path):
    data, path = STORED.read_bytes(), tmp_path / "cut.onnxcapture"
    for size in range(0, len(data), 37):
        path.write_bytes(data[:size])
        with pytest.raises(ox.InputError, match=r"Cannot open the capture .* truncated or damaged"):
            ox.compare(export(2), path)


def test_no_changed_byte_gives_a_wrong_value(tmp_path):
    data, expected, refused = STORED.read_bytes(), dict(ox.open_capture(STORED)), 0
    for place in range(0, len(data), 7):
        path = tmp_path / f"{place}.onnxcapture"
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :])
        try:
            found = dict(ox.open_capture(path))
        except ox.OnnxScopeError:
            refused += 1
        else:
            np.testing.assert_equal(found, expected)
    assert refused


@pytest.mark.parametrize(
    "change",
    [
        {"tensors": [999]},
        {"tensors": None},
        {"lines": []},
        {"lines": [["f", "1", "text"]]},
        {"operations": [["add", "", 0, [999], [], []]]},
        {"operations": [["add", "", 0, [], [], [None]]]},
        {"operations": [["add"]]},
        {"weights": [[0, "w", [2], 999, 0.1]]},
        {"inputs": {"x": -1}},
        {"outputs": []},
    ],
    ids=str,
)
def test_a_log_that_makes_no_sense(tmp_path, change):
    with pytest.raises(ox.InputError, match=r"it is damaged \(.+\)\. Save or copy it again\.$"):
        ox.open_capture(edited(tmp_path / "a", "call.json", lambda call: call | change))


def test_a_later_version(tmp_path):
    path = edited(tmp_path / "a", "manifest.json", lambda manifest: manifest | {"version": 2})
    with pytest.raises(ox.InputError, match=r"version 2 of the format.*Upgrade onnxscope"):
        ox.open_capture(path)


def test_a_file_of_another_kind(tmp_path):
    with pytest.raises(ox.InputError, match=r"a trace, not a capture\. Open it with open_trace"):
        ox.open_capture(TRACE)
    with pytest.raises(ox.InputError, match=r"a capture, not a trace\. Open it with open_capture"):
        ox.open_trace(STORED)
    for path, kind in ((STORED, "capture"), (TRACE, "trace")):
        with pytest.raises(ox.InputError, match=f"not saved values. Open it with open_{kind}"):
            read_saved(path, inputs=(), outputs=())
    np.savez(tmp_path / "values.npz", x=1)
    with pytest.raises(ox.InputError, match="without a capture's manifest"):
        ox.open_capture(tmp_path / "values.npz")


def test_a_place_that_is_not_there(tmp_path):
    with pytest.raises(ox.InputError, match=r"Cannot open the capture .*No such file"):
        ox.open_capture(tmp_path / "missing")
    with pytest.raises(ox.InputError, match="Cannot write"):
        ox.open_capture(STORED).save(tmp_path / "missing" / "a.onnxcapture")
