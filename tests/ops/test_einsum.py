import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.models import normal
from tests.support.oracle import INTEGERS, assert_agrees, assert_same, opsets, run, shapes, tensors


@st.composite
def summations(draw, dtype, min_size=0):
    """An equation and its operands, with diagonals, broadcasting and ellipses."""
    sizes = {label: draw(st.integers(min_size, 3)) for label in "abcAZ"}
    hidden = draw(st.none() | shapes(0, 2, 1, 3))
    terms, operands = [], []
    for _ in range(draw(st.integers(1, 4))):
        own = {label: draw(st.sampled_from([n, n, n, 1])) for label, n in sizes.items()}
        labels = draw(st.lists(st.sampled_from(sorted(sizes)), max_size=3))
        shape = [own[label] for label in labels]
        if hidden is not None and draw(st.booleans()):
            at = draw(st.integers(0, len(labels)))
            labels.insert(at, "...")
            shape[at:at] = [draw(st.sampled_from([size, 1])) for size in hidden]
        terms.append(labels)
        operands.append(draw(tensors(tuple(shape), dtype)))
    used = sorted({label for term in terms for label in term})
    output = [
        label for label in draw(st.permutations(used)) if label == "..." or draw(st.booleans())
    ]
    left = ", ".join(map("".join, terms))
    return draw(st.sampled_from([left + " ", f"{left} -> {''.join(output)}"])), operands


@given(st.sampled_from([np.float64, *INTEGERS]).flatmap(summations))
def test_against_numpy(summation):
    equation, operands = summation
    expected = np.asarray(np.einsum(equation, *operands))
    assert_same(run("Einsum", operands, equation=equation)[0], expected)


@given(st.data(), opsets(12), st.sampled_from([np.float32, np.float64, np.int32, np.int64]))
def test_against_onnx_runtime(data, opset, dtype):
    equation = data.draw(
        st.sampled_from(
            ["bhid,bhjd->bhij", "ij,jk,kl->li", "iij->ji", "ij,kl", "Ii,iJ->JI", "i,i", "ji"]
        )
    )
    sizes = {label: data.draw(st.integers(1, 4)) for label in "bhijkldIJ"}
    terms = equation.partition("->")[0].split(",")
    inputs = [data.draw(tensors(tuple(map(sizes.get, t)), dtype, -1, 1)) for t in terms]
    assert_agrees("Einsum", inputs, opset=opset, equation=equation)


@pytest.mark.parametrize(
    ("equation", "operand_shapes"),
    [
        ("aB", [(2, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        (",->", [(), ()]),
        ("...ij,...jk,k", [(1, 2, 3), (4, 3, 2), (2,)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_on_each_device(equation, operand_shapes, dtype, device):
    operands = [np.asarray(normal(*shape) * 30).astype(dtype) for shape in operand_shapes]
    expected = np.asarray(np.einsum(equation, *operands))
    assert_same(run("Einsum", operands, device, equation=equation)[0], expected)


def test_an_ellipsis_left_out_of_the_output_is_summed():
    assert run("Einsum", [np.ones((2, 3, 2))], equation="...i->i")[0].tolist() == [6, 6]


def test_the_order_of_products_keeps_them_small():
    v = np.ones(1 << 20)
    assert run("Einsum", [v] * 4, equation="i,j,i,j")[0] == 1 << 40


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ("i.j,ij", "is malformed"),
        ("ij,ij->i->j", "is malformed"),
        ("ij", "1 terms for 2 operands"),
        ("i,ij", "'i' does not fit an operand of rank 2"),
        ("...i,...", "an ellipsis stands for 2 axes"),
        ("ij,ij->k", "'k' is repeated, or in no operand"),
        ("ij,ij->ii", "'i' is repeated"),
        ("ii,jk", "not square"),
        ("ij,ji", "'j' has the sizes 3 and 2"),
    ],
)
def test_refusal(equation, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run("Einsum", [normal(2, 3)] * 2, equation=equation)
