import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.cli import repairing
from onnxscope.cli.commands import onnxscope
from tests.support.models import floats

pytestmark = pytest.mark.usefixtures("files", "samples")

HALVE = "repair model.onnx samples -c float16 -o half.onnx"


@pytest.fixture
def samples(command):
    """In float16, the first overflows in head/double."""
    Path("samples").mkdir()
    for number, x in enumerate([40_000, 3, 5, 7]):
        np.savez(f"samples/{number}.npz", x=floats(x, 4))


def test_it_writes_a_file_that_is_right(command):
    status, printed, _ = command(HALVE)
    assert (status, printed.splitlines()[-1]) == (0, "Saved half.onnx")
    assert printed.startswith("Repaired model.onnx in float16")
    y = ox.record("half.onnx", "samples/0.npz")["y"]
    np.testing.assert_allclose(y, -np.sqrt(floats(80_001, 9)), rtol=0.01, strict=True)


def test_json_from_files_on_workers(command):
    status, printed, _ = command(
        "repair model.onnx samples/0.npz x.npz -c float16 -o half.onnx --workers 1 --json"
    )
    result = json.loads(printed)
    assert (status, result["ok"], result["saved"]) == (0, True, "half.onnx")
    assert "head/double" in result["kept"]


def test_a_missed_goal_exits_with_1_and_still_writes_the_best(command):
    status, printed, _ = command(f"{HALVE} --max-size 10B")
    assert (status, "size limit of 10 B" in printed) == (1, True)
    assert printed.endswith("Saved half.onnx, though it does not meet the goal.\n")
    onnx.checker.check_model("half.onnx", full_check=True)


def test_the_options_reach_the_search(command):
    status, printed, _ = command(
        "repair model.onnx x.npz -c float16 -o half.onnx --no-keep-io-types --max-error 0.5"
    )
    assert (status, "within 0.5" in printed) == (0, True)
    (x,) = onnx.load("half.onnx").graph.input
    assert x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    status, _, errors = command(f"{HALVE} --mask absent")
    assert (status, "'absent'" in errors) == (2, True)


@pytest.mark.parametrize(
    ("text", "size"),
    [("40MB", 4e7), ("40 mb", 4e7), ("1.5GiB", 1.5 * 2**30), (".5k", 500), ("4e7", 4e7)],
)
def test_sizes(text, size):
    arguments = [*HALVE.split()[1:], "--max-size", text]
    assert onnxscope.commands["repair"].make_context("", arguments).params["max_size"] == size


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("model.onnx samples -c float16", "Missing option"),
        ("model.onnx samples -c float16 -o absent/half.onnx", "no folder 'absent'"),
        ("model.onnx samples -c float16 -o ./model.onnx", "read by this command"),
        ("model.onnx x.npz -c float16 -o x.npz", "read by this command"),
        ("model.onnx samples -c float16 -o .", "not a regular file"),
        ("split.onnx samples -c float16 -o old.onnx.data", "read by this command"),
        ("split.onnx samples -c float16 -o old.onnx", "'old.onnx.data' is read"),
        ("model.onnx samples -c split.onnx -o split.onnx", "read by this command"),
        ("model.onnx samples -c split.onnx -o old.onnx.data", "read by this command"),
        ("absent.onnx samples -c float16 -o half.onnx", "No such file"),
        ("model.onnx samples -c float16 -o half.onnx --max-size big", "such as 40MB"),
        ("model.onnx samples -c float16 -o half.onnx --max-error -1", "not in the range"),
    ],
)
def test_a_mistake_is_refused_before_the_search(rest, message, command, monkeypatch):
    model = onnx.load("model.onnx")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32(2), "two"))
    onnx.save(
        model, "split.onnx", save_as_external_data=True, location="old.onnx.data", size_threshold=0
    )
    monkeypatch.setattr(repairing, "repair", lambda *_, **__: pytest.fail("It has searched."))
    status, printed, errors = command(f"repair {rest}")
    assert (status, printed) == (2, "")
    assert message in errors
