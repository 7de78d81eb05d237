import numpy as np
import pytest

from onnxscope.comparison.alignment import align
from tests.comparison.alignment.support import (
    X,
    aligned,
    blocks,
    graph_of,
    matrix,
    model,
    pairs,
    renamed,
    run,
    vector,
    weight_pairs,
)
from tests.support.models import normal

WEIGHTS = {"A": matrix(1), "B": matrix(2), "C": matrix(3), "p": vector(4), "q": vector(5)}
PLAIN = """a = MatMul(x, A) b = Add(a, p) c = Tanh(b) d = MatMul(c, B) e = Add(d, q)
    f = Tanh(e) y = MatMul(f, C)"""
FUSED = "b = Gemm(x, A, p) c = Tanh(b) e = Gemm(c, B, q) f = Tanh(e) y = MatMul(f, C)"


def identical(names, prefix=""):
    return {name: prefix + name for name in names}


@pytest.mark.parametrize("fault", [1, 1.01, -5, np.nan])
@pytest.mark.parametrize("prefix", ["", "their_"])
def test_a_fused_graph_pairs_at_the_edges_of_its_fusions(prefix, fault):
    fused = model(FUSED, **WEIGHTS | {"B": WEIGHTS["B"] * np.float32(fault)})
    ours, theirs = run(model(PLAIN, **WEIGHTS)), run(renamed(fused, lambda name: prefix + name))
    alignment = aligned(ours, theirs)
    assert not alignment.same_graph
    assert pairs(alignment) == identical("xbcefy", prefix)
    assert pairs(aligned(theirs, ours)) == {prefix + name: name for name in "xbcefy"}
    assert weight_pairs(alignment).items() >= identical("ACpq", prefix).items()


def test_casts_are_seen_through_and_cast_weights_stay_ours():
    full = run(model("a = MatMul(x, A) y = Tanh(a)", A=matrix(1)))
    half = run(
        model(
            """x16 = Cast<to = 10>(x) A = Cast<to = 10>(A32) a = MatMul(x16, A) y16 = Tanh(a)
            y = Cast<to = 1>(y16)""",
            A32=matrix(1),
        )
    )
    alignment = aligned(half, full)
    assert pairs(alignment) == {"x": "x", "x16": "x", "a": "a", "y16": "y", "y": "y"}
    assert weight_pairs(alignment) == {"A32": "A"}
    assert pairs(aligned(full, half)) == identical("xay")


def test_renumbered_names_are_overruled():
    ours = model("v1 = Identity(x) v2 = Sin(v1) v3 = Sin(v2) v4 = Sin(v3) y = Exp(v4)")
    theirs = model("v1 = Sin(x) v2 = Sin(v1) v3 = Sin(v2) y = Exp(v3)")
    expected = {"x": "x", "v1": "x", "v2": "v1", "v3": "v2", "v4": "v3", "y": "y"}
    assert pairs(aligned(run(ours), run(theirs))) == expected


def test_a_name_for_something_else_is_not_believed():
    ours = model("a = Sin(x) t = Exp(a) y = Cos(t)")
    theirs = model("a = Tanh(x) b = Neg(x) t = Mul(a, b) y = Abs(t)")
    assert "t" not in pairs(aligned(run(ours), run(theirs)))


def test_a_wrong_operator_keeps_its_name():
    faulty = blocks()
    faulty.graph.node[3].op_type = "Sigmoid"
    assert pairs(aligned(run(blocks()), run(faulty))) == identical(
        graph_of(run(faulty)).producers
    ) | {"x": "x"}


@pytest.mark.parametrize("name", ["conv", "norm", "other"])
def test_a_conv_that_absorbed_its_normalisation_pairs_with_that(name):
    kernel, gain = normal(4, 4, 1, 1, seed=1), np.float32([1.05, 0.9, 1.1, 1])
    zero, one, image = np.zeros(4, np.float32), np.ones(4, np.float32), normal(1, 4, 8, 8)
    types = {"inputs": "float[1, 4, 8, 8] x", "outputs": "float[1, 4, 8, 8] y"}
    ours = model(
        """conv = Conv(x, W) norm = BatchNormalization<epsilon = 0.0>(conv, gain, zero, zero, one)
        y = Tanh(norm)""",
        **types, W=kernel, gain=gain, zero=zero, one=one,
    )  # fmt: skip
    folded = kernel * gain[:, None, None, None]
    theirs = model(f"{name} = Conv(x, W) y = Tanh({name})", **types, W=folded)
    alignment = aligned(run(ours, [image]), run(theirs, [image]))
    assert pairs(alignment) == {"x": "x", "norm": name, "y": "y"}
    assert not alignment.weights


def test_folded_constants_and_merged_repeats():
    ours = model(
        "T = Transpose(A) a = MatMul(x, T) b = Sin(a) c = Sin(a) y = Mul(b, c)", A=matrix(1)
    )
    theirs = renamed(model("a = MatMul(x, T) b = Sin(a) y = Mul(b, b)", T=matrix(1).T))
    assert pairs(aligned(run(ours), run(theirs))) == identical("xaby", "their_") | {"c": "their_b"}


def test_two_faulty_weights_in_a_row_pair_by_their_place():
    other = blocks(L1=matrix(8), L2=matrix(9))
    other.graph.node.add(op_type="Neg", input=["y"], output=["spare"])
    alignment = aligned(run(blocks()), run(renamed(other)))
    assert pairs(alignment) == identical(["x", *graph_of(run(blocks())).producers], "their_")
    assert weight_pairs(alignment) == identical(["L1", "R1", "L2", "R2"], "their_")
    assert alignment.unmatched == ["their_spare"]


def test_inputs_in_another_order_pair_by_content():
    ours = model("a = Identity(p) y = Sub(a, q)", inputs="float[N, 16] p, float[N, 16] q")
    theirs = model("z = Sub(r, s)", "float[N, M] z", "float[N, 16] s, float[N, 16] r")
    found = pairs(aligned(run(ours, [X, X * X]), run(theirs, [X * X, X])))
    assert found == {"p": "r", "a": "r", "q": "s", "y": "z"}


def test_a_gemm_that_transposes_says_so():
    ours = run(model("y = Gemm<transB = 1>(x, W)", W=matrix(1)))
    theirs = run(model("y = MatMul(x, W)", W=matrix(1).T))
    for alignment in (aligned(ours, theirs), aligned(theirs, ours)):
        (pair,) = alignment.weights
        np.testing.assert_array_equal(*pair.arrays())


def test_sequences_pair_by_structure():
    body = "s = SplitToSequence({}) y = ConcatFromSequence<axis = 0>(s)"
    theirs = renamed(model("c = Identity(x) " + body.format("c")))
    assert pairs(aligned(run(model(body.format("x"))), run(theirs))) == identical("xsy", "their_")


def test_runs_without_values_pair_by_wiring():
    ours, theirs = run(model(PLAIN, **WEIGHTS)), run(model(FUSED, **WEIGHTS))
    alignment = align(graph_of(ours), dict, theirs, graph_of(theirs), None)
    assert pairs(alignment) == identical("xbcefy")
    assert not align(graph_of(ours), lambda: ours, {}, graph_of(theirs), None).matches


def test_bodies_may_read_values_from_outside():
    def branch(body):
        source = model(
            f"""y = If(go) <then_branch = t () => (float[N, M] r) {{ {body} }},
                else_branch = e () => (float[N, M] s) {{ s = Neg(x) }}>""",
            go=True,
        )
        return graph_of(run(source)).nodes[0].bodies["then_branch"]

    ours, theirs = branch("a = Sin(x) r = Exp(a)"), branch("b = Sin(x) c = Identity(b) r = Exp(c)")
    values = {"b": np.sin(X), "c": np.sin(X), "r": np.exp(np.sin(X))}
    assert pairs(align(ours, dict, values, theirs, None)) == {"a": "b", "r": "r"}


@pytest.mark.parametrize("operand", [vector, np.float32], ids=["weights", "scalars"])
def test_many_parallel_branches_pair_in_any_order_on_other_inputs(operand):
    def branching(order):
        body = " ".join(f"b{i} = Mul(x, w{i})" for i in order)
        weights = {f"w{i}": operand(i + 1) for i in order}
        ends = ", ".join(f"b{i}" for i in order)
        return model(f"{body} y = Sum({ends})", **weights)

    ours, theirs = branching(range(50)), branching(range(50)[::-1])
    found = pairs(aligned(run(ours), run(renamed(theirs), [X[::-1]])))
    assert found == identical(["x", *graph_of(run(ours)).producers], "their_")
