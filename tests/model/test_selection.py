import numpy as np
import pytest

import onnxscope as ox
from onnxscope.model.loading import load
from onnxscope.model.selection import select
from tests.support.models import parse

MODEL = parse("""g (float[2] x) => (float[2] y) {
    ["/net/layer.0/attn/Neg"] a = Neg(x)
    ["/net/layer.1/attn/Abs"] b = Abs(a)
    ["odd[0]*"] y = Exp(b) }""")


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            "/net/layer.0/attn/Neg",
            "Neg",
            "op:Neg",
            "a",
            "*/layer.0/*",
            "layer.0",
            "scope: layer.0",
        ),
        *("layer.0/attn", "/net/layer.0/attn/", "net.layer.0.attn", "net.layer.0/attn"),
    ],
)
def test_one_spelling_selects_the_same_node_everywhere(pattern):
    assert [node.outputs for node in ox.debug(MODEL).break_at(pattern).nodes] == [("a",)]
    half = ox.record(MODEL, precision="float16", keep_float32=[pattern])
    assert (half["a"].dtype, half["b"].dtype) == (np.float32, np.float16)
    assert list(ox.record(MODEL, keep=[pattern])) == ["x", "a", "y"]


@pytest.mark.parametrize(
    "scope", ["layer.0/attn", "/net/layer.0", "net.layer.0.attn", "layer.0.attn"]
)
def test_names_takes_the_same_spellings_of_a_scope(scope):
    comparison = ox.compare(
        ox.record(MODEL, [[1, 2]]), {"mine": [-1.0, -2.0]}, names={"mine": scope}
    )
    assert comparison.findings[0].other_name == "mine"


def test_an_exact_name_comes_before_a_glob():
    assert [node.op_type for node in select(load(MODEL).graph, "odd[0]*")] == ["Exp"]
