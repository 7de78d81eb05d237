import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.microsoft.support import assert_agrees, maybe, run, unfused
from tests.support.models import floats, normal
from tests.support.oracle import assert_same, shapes, tensors


@given(tensors(shapes()), maybe(st.sampled_from([1.0, -0.5, 3.0])))
def test_without_a_bias(x, alpha):
    assert_agrees("Gelu", [x])
    assert_agrees("QuickGelu", [x], alpha=alpha)


@given(st.data(), tensors(shapes(min_rank=1, min_size=1)))
def test_with_a_bias(data, x):
    bias = data.draw(tensors(x.shape[-1:]))
    assert_agrees("BiasGelu", [x, bias])
    assert_agrees("FastGelu", [x, data.draw(maybe(st.just(bias)))])


def test_split_gates_the_first_half_by_the_second(device):
    (y,) = run("BiasSplitGelu", [floats([[1, 2, 0, -2]]), floats(1, 1, 1, 1)], device)
    assert_same(y, floats([[2 * 0.8413447, 3 * -0.1586553]]))


def test_split_is_its_unfused_form(device):
    x, bias = normal(2, 3, 8), normal(8, seed=1)
    text = "s = Add(x, b) l, r = Split<axis=-1, num_outputs=2>(s) g = Gelu(r) y = Mul(l, g)"
    assert_same(run("BiasSplitGelu", [x, bias], device), unfused(text, x=x, b=bias))


@pytest.mark.parametrize("bias", [None, normal(5, seed=2)])
def test_after_a_product(bias, device):
    x, w = normal(2, 3, 4), normal(4, 5, seed=1)
    text = 'p = MatMul(x, w) s = Add(p, b) y = Gelu<approximate="tanh">(s)'
    expected = unfused(text, x=x, w=w, b=floats(0) if bias is None else bias)
    assert_same(run("GemmFastGelu", [x, w, bias], device), expected)


def test_half_precision_is_kept(device):
    (y,) = run("QuickGelu", [np.float16(2)], device, alpha=1.0)
    assert_same(y, np.array(1.7616, np.float16))


@pytest.mark.parametrize(
    ("op_type", "bias", "message"),
    [
        ("BiasGelu", normal(1), r"the bias must have shape \(3\)"),
        ("BiasSplitGelu", normal(3), "halved"),
    ],
)
def test_invalid(op_type, bias, message):
    with pytest.raises(ox.NodeError, match=message):
        run(op_type, [normal(1, 2, 3), bias])
