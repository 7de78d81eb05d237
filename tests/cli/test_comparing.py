import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.models import chain, floats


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
