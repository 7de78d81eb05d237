import pytest

import onnxscope as ox
from onnxscope.comparison.alignment import Match
from tests.comparison.alignment.support import X, aligned, blocks, model, pairs, renamed, run


@pytest.mark.parametrize("target", ["t1", "/one/Tanh", "one", "/one", "/one/"])
def test_ours_is_a_value_a_node_or_a_scope(target):
    alignment = aligned(run(blocks()), {"first": X}, {"first": target}, may_look=False)
    assert alignment.matches == {"t1": Match("first", "names")}
    assert not alignment.unmatched


@pytest.mark.parametrize(
    ("node", "path"),
    [
        ("/encoder/layer.0/dense/Neg", "encoder.layer.0.dense"),
        ("/layer1/layer1.0/conv/Neg", "layer1.0.conv"),
        ("/wrapper/head/Neg", "head"),
    ],
)
def test_a_module_path_is_spelled_as_pytorch_does(node, path):
    ours = run(model(f'["{node}"] a = Neg(x) y = Abs(a)'))
    assert pairs(aligned(ours, {"out": X}, {"out": path})) == {"a": "out"}


def test_a_scope_stands_for_its_one_float_result():
    ours = run(
        model("""["m/Neg"] a = Neg(x) ["m/Less"] b = Less(a, x) ["m/Shape"] s = Shape(a)
            c = Where(b, a, x) y = Reshape(c, s)""")
    )
    assert pairs(aligned(ours, {"out": X}, {"out": "m"})) == {"a": "out"}


def test_a_scope_with_two_results_is_refused():
    ours = run(model('["m/Neg"] a = Neg(x) ["m/Abs"] b = Abs(x) y = Add(a, b)'))
    with pytest.raises(ox.InputError, match="no single result: it gives 'a', 'b'"):
        aligned(ours, {"out": X}, {"out": "m"})


def test_names_win_over_equal_names_and_over_structure():
    ours = run(blocks())
    dump = {"l1": ours["l1"], "r1": ours["r1"]}
    assert pairs(aligned(ours, dump, {"l1": "r1", "r1": "l1"})) == {"l1": "r1", "r1": "l1"}
    found = pairs(aligned(ours, run(renamed(blocks())), {"their_l1": "r1"}))
    assert found["r1"] == "their_l1"
    assert "l1" not in found


def test_a_weight_can_be_named():
    ours = run(blocks())
    (pair,) = aligned(ours, {"fc.weight": ours["L1"]}, {"fc.weight": "L1"}).weights
    assert (pair.name, pair.their_name) == ("L1", "fc.weight")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([("first", "t1")], "but is a list"),
        ({"first": 1}, "but holds 'first': 1"),
        ({"frist": "t1"}, "the other side lacks. Did you mean 'first'"),
        ({"first": "/one/Tan"}, "no such value, node or scope. Did you mean '/one/Tanh'"),
        ({"t1": "first"}, "looks reversed.*Write {'first': 't1'}"),
        ({"first": "t1", "second": "one"}, "both 'first' and 'second' to 't1'"),
    ],
)
def test_bad_names_are_refused(names, message):
    with pytest.raises(ox.InputError, match=message):
        aligned(run(blocks()), {"first": X, "second": X}, names)
