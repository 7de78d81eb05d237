import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope as ox
from tests.support.models import chain, floats, parse


@pytest.fixture(autouse=True)
def more_files(files, command):
    other = chain()
    other.graph.initializer[1].float_data[0] = 12
    onnx.save(other, "other.onnx")
    onnx.save(other, "other.textproto")
    np.savez("whole.npz", x=floats(4, 12), **np.load("wrong.npz"))
    np.savez("renamed.npz", shifted=floats(9, 36))
    for name in ("model", "other"):
        command(f"run {name}.onnx -i x.npz")


@pytest.mark.parametrize(
    ("arguments", "culprits"),
    [
        ("model.onnxtrace right.npz", []),
        ("model.onnxtrace wrong.npz", ["head/shift"]),
        ("wrong.npz model.onnxtrace", ["head/shift"]),
        ("model.onnxtrace wrong.npz --rtol 0.5", []),
        ("model.onnxtrace renamed.npz --name shifted b", ["head/shift"]),
        ("other.onnxtrace model.onnxtrace", ["head/shift"]),
        ("model.onnx wrong.npz -i x.npz", ["head/shift"]),
        ("model.onnx whole.npz", ["head/shift"]),
        ("model.onnx other.onnxtrace", ["head/shift"]),
        ("model.onnxtrace model.onnx -d ort", []),
        ("other.textproto model.onnx", ["head/shift"]),
        ("model.onnx -d ort -d cpu -i x.npz", []),
        ("model.onnx -p float16", []),
    ],
)
def test_any_two_sides(arguments, culprits, command):
    status, printed, errors = command(f"compare {arguments} --json")
    assert [culprit["node"] for culprit in json.loads(printed)["culprits"]] == culprits
    assert (status, errors) == (len(culprits), "")
    assert command(f"compare {arguments}")[:2] == (status, json.loads(printed)["report"] + "\n")


def test_each_device_goes_to_its_side(command):
    assert "Actual ran on ort:cpu, and expected on cpu" in command("compare model.onnx -d ort")[1]
    assert "and expected on ort:cpu" in command("compare model.onnx -d cpu -d ort")[1]


def test_it_draws_a_report(command):
    assert command("compare model.onnxtrace wrong.npz --report report.svg")[0] == 1
    assert Path("report.svg").read_text().startswith("<svg")


def test_two_dumps_are_compared_without_blame(command):
    assert command("compare right.npz right.npz")[0] == 0
    status, printed, _ = command("compare wrong.npz right.npz --json")
    assert (status, [row["value"] for row in json.loads(printed)["differing"]]) == (1, [*"bcy"])
    assert "compare each with the model" in command("compare wrong.npz right.npz")[1]
    assert command("compare whole.npz renamed.npz")[0] == 2


def test_coarser_arithmetic_fails_unless_it_is_allowed(command):
    def half(value):
        return np.float16(value).astype(np.float32)

    b = half(half(2 * half(x := floats(0.123, 4.567))) + 1)
    np.savez("half.npz", x=x, b=b, y=-half(np.sqrt(b)))
    assert command("compare model.onnx half.npz")[0] == 1
    assert command("compare model.onnx half.npz --allow float16")[0] == 0


def test_the_dumps_of_trtexec_and_of_onnx_runtime(command):
    Path("dump").mkdir()
    for name, value in {**np.load("x.npz"), **np.load("right.npz")}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(value, name), f"dump/{name}.tensorproto")
    assert command("compare model.onnx dump")[0] == 0
    for last, status in (("-5", 0), ("-5.1", 1), ("-nan", 1)):
        text = f'[ {{ "name" : "y", "dimensions" : "2", "values" : [ -3, {last} ] }} ]'
        Path("out.json").write_text(text)
        assert command("compare model.onnx out.json --inputs dump")[0] == status
        assert command("compare dump out.json")[0] == status


@pytest.fixture
def captures(frozen, command):
    """frozen.onnx, which agrees with quiet.onnxcapture and not with loud.onnxcapture."""
    Path("frozen.onnx").write_bytes(frozen.model.read_bytes())
    for name in ("quiet", "loud"):
        ox.capture(frozen.module, getattr(frozen, name)).save(f"{name}.onnxcapture")


def test_a_capture_is_a_side_or_the_inputs(captures, frozen, command):
    assert command("compare frozen.onnx quiet.onnxcapture")[0] == 0
    assert command("run frozen.onnx -i loud.onnxcapture")[0] == 0
    for sides in ("frozen.onnx loud.onnxcapture", "loud.onnxcapture frozen.onnxtrace"):
        status, printed, errors = command(f"compare {sides} --json")
        (culprit,) = json.loads(printed)["culprits"]
        assert (status, errors, culprit["pytorch"]["lines"][0]) == (1, "", frozen.line)
        assert f"\n    {frozen.line}\n" in command(f"compare {sides}")[1]


def test_a_capture_is_compared_without_pytorch(captures, frozen):
    code = """
import sys
from onnxscope.cli import main
status = main(["compare", "frozen.onnx", "loud.onnxcapture"])
assert "torch" not in sys.modules
sys.exit(status)"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "")
    assert frozen.line in ended.stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare loud.onnxcapture quiet.onnxcapture", "give a model or a trace too"),
        ("compare right.npz quiet.onnxcapture", "give a model or a trace too"),
        ("show loud.onnxcapture", "A capture has no graph"),
        ("show loud.onnxcapture -o graph.svg", "A capture has no graph"),
    ],
)
def test_a_capture_needs_its_export(line, cause, captures, command):
    status, _, errors = command(line)
    assert status == 2
    assert cause in errors


def test_the_option_that_an_error_names_pairs_an_input_in_doubt(traced, frozen, command):
    model = parse(
        "m (float[6, 8] x) => (float[6, 8] y) <float k = {1}> {t = Tanh(x) y = Sub(t, k)}"
    )
    onnx.save(model, "one.onnx")
    ox.capture(traced.Second().eval(), frozen.loud, frozen.quiet).save("two.onnxcapture")
    for inputs in ("", "-i two.onnxcapture"):
        status, _, errors = command(line := f"compare one.onnx two.onnxcapture {inputs}")
        assert (status, "--name THEIRS OURS" in errors) == (2, True)
        assert command(f"{line} --name used x")[0] == 0


def test_only_missing_inputs_get_the_advice_to_pass_them(command):
    assert "Pass --inputs" in command("compare model.onnx right.npz")[2]
    assert command("compare model.onnx absent.npz")[2].endswith("No such file or directory.\n")
