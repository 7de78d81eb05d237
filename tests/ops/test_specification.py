"""Where the specification, or plain arithmetic, gives the answer."""

import math
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxscope as ox
from tests.support import oracle
from tests.support.models import floats, normal

ROOT = Path(__file__).parents[2]
CASES = sorted(path.parent for path in (ROOT / "tests/data/cases").glob("*/model.onnx"))


def run(*arguments, **options):
    return oracle.run(*arguments, **options)[0]


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)
def test_models_that_other_evaluators_get_wrong(case, device):
    data = case / "test_data_set_0"
    outputs = ox.record(case / "model.onnx", data, device=device).outputs
    files = sorted(data.glob("output_*.pb"))
    for result, file in zip(outputs.values(), files, strict=True):
        expected = onnx.numpy_helper.to_array(onnx.load_tensor(file))
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 3e-7), (np.float64, 1e-14)])
def test_erf_is_accurate_also_near_zero(dtype, bound):
    x = np.concatenate([np.linspace(-8, 8, 40_001), np.logspace(-30, 0, 500)]).astype(dtype)
    np.testing.assert_allclose(run("Erf", [x]), [math.erf(v) for v in x], rtol=bound)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_rounded_once(dtype, device):
    total = run("ReduceSum", [np.ones((4096, 2), dtype), np.array([0])], device)
    assert total.dtype == dtype
    assert total.tolist() == [[4096, 4096]]


def test_half_precision_overflows_where_its_type_does(device):
    assert run("Mul", [np.float16([300]), np.float16([300])], device).tolist() == [math.inf]


def test_a_long_sum_down_a_column_stays_accurate():
    total = run("ReduceSum", [np.full((1 << 20, 2), 0.1, np.float32), np.array([0])])
    np.testing.assert_allclose(total, 0.1 * (1 << 20), rtol=1e-6)


def test_an_unpickled_array_is_an_ordinary_one(device):
    node = onnx.helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.DOUBLE)
    trace = ox.record(node, [pickle.loads(pickle.dumps(floats(0.5)))], device=device)
    assert (trace["y"], trace.steps[0].device.startswith(device)) == (0.5, True)


def test_outputs_that_are_omitted_do_not_make_batch_normalization_train():
    node = onnx.helper.make_node(
        "BatchNormalization", [*"xsbmv"], ["y", "", "", "", ""], epsilon=0.0
    )
    inputs = [floats(3, 5)[:, None], *floats(1, 0, 1, 4)[:, None]]
    assert ox.Evaluator(node, {"": 9}).run(None, inputs)[0].tolist() == [[1], [2]]


def test_a_cast_out_of_range_is_the_same_on_every_device(device):
    result = run("Cast", [floats(np.inf, -1e30, np.nan)], device, to=onnx.TensorProto.INT64)
    assert result.tolist() == [2**63 - 1, -(2**63), 0]


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Gather", [normal(3), np.array([3])], {}, "index 3 is out of range for axis 0 of size 3"),
        ("GatherND", [normal(3), np.array([[-4]])], {}, "index -4 is out of range"),
        ("Add", [normal(3), np.ones(3, np.float16)], {}, "one type, but are f32 and f16"),
        ("Add", [normal(3), normal(4)], {}, "broadcast"),
        ("MatMul", [normal(2, 3), normal(4, 2)], {}, "inner dimensions differ: 3 and 4"),
        ("Gemm", [normal(1, 3), normal(3, 2), normal(5, 2)], {}, "does not broadcast"),
        ("Conv", [normal(1, 3, 4), normal(2, 2, 1)], {}, "has 3 channels; the weights need 2"),
        ("Conv", [normal(1, 1, 2), normal(1, 1, 3)], {}, "window of 3 does not fit"),
        ("Softmax", [normal(3)], {"axis": 1}, "axis 1 is out of range"),
        ("Reshape", [normal(4), np.array([-2, 2])], {}, "not a valid shape"),
        ("Split", [normal(4), np.array([1, 2])], {"outputs": 2}, "does not cut"),
        ("Div", [np.array([1]), np.array([0])], {}, "division by zero"),
        ("ConstantOfShape", [np.array([1 << 40, 1 << 10])], {}, "allocat"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_operand_is_an_error_at_its_node(op_type, inputs, options, cause, device):
    with pytest.raises(ox.NodeError, match=f"Node only .* failed: .*{cause}"):
        run(op_type, inputs, device, **options)
