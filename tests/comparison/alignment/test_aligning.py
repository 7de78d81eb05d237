import numpy as np
import pytest

from tests.comparison.alignment.support import (
    X,
    aligned,
    blocks,
    matrix,
    model,
    pairs,
    renamed,
    run,
    weight_pairs,
)
from tests.support.models import failing, floats

VALUES = ("x", "l1", "r1", "s1", "t1", "l2", "r2", "s2", "y")


def test_one_graph_pairs_by_name_without_a_look():
    alignment = aligned(run(blocks()), run(blocks(L2=matrix(9))), may_look=False)
    assert alignment.same_graph
    assert alignment.matches == {name: (name, "name") for name in VALUES}
    assert not alignment.unmatched
    assert weight_pairs(alignment) == {name: name for name in ("L1", "R1", "L2", "R2")}


@pytest.mark.parametrize(
    "rename",
    ["their_{}".format, lambda n: dict(zip(VALUES, VALUES[::-1], strict=True)).get(n, n)],
    ids=["new names", "the same names, shuffled"],
)
def test_a_renamed_and_reordered_graph_pairs_completely_behind_a_fault(rename):
    other = renamed(blocks(L1=matrix(9) * np.nan), rename)
    other.graph.node.reverse()
    alignment = aligned(run(blocks()), run(other), may_look=False)
    assert alignment.same_graph
    assert pairs(alignment) == {name: rename(name) for name in VALUES}
    assert weight_pairs(alignment) == {name: rename(name) for name in ("L1", "R1", "L2", "R2")}


def test_exchanged_operands_do_not_exchange_their_branches():
    other = renamed(blocks())
    other.graph.node[2].input.reverse()
    assert pairs(aligned(run(blocks()), run(other))) == {name: f"their_{name}" for name in VALUES}


def test_nodes_that_no_output_needs_pair_too():
    original = model("a = Neg(x) b = Abs(a) y = Exp(x)")
    alignment = aligned(run(original), run(renamed(original)))
    assert alignment.same_graph
    assert pairs(alignment)["b"] == "their_b"


def test_an_overridden_weight_is_the_one_that_is_compared():
    alignment = aligned(run(blocks()), run(blocks(), overrides={"R1": matrix(9)}))
    assert [w.name for w in alignment.weights if not np.array_equal(*w.arrays())] == ["R1"]


def test_a_failed_run_pairs_as_far_as_it_got():
    sound = run(failing(), [floats(1, 2, 3, 4)])
    with pytest.warns(Warning, match="Reshape"):
        failed = run(renamed(failing()), [floats(1, 2, 3)])
    assert pairs(aligned(sound, failed)) == {"x": "their_x", "a": "their_a"}


def test_inputs_keep_their_roles():
    inputs = "float[N, 16] p, float[N, 16] q"
    ours, theirs = (run(model(f"y = Sub({a})", inputs=inputs), [X, -X]) for a in ("p, q", "q, p"))
    alignment = aligned(ours, theirs)
    assert not alignment.same_graph
    assert pairs(alignment) == {"p": "p", "q": "q", "y": "y"}
