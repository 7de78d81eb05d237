import numpy as np
import pytest

import onnxscope as ox
from onnxscope.comparison.result import blame_of
from tests.comparison.alignment.support import model, renamed, run
from tests.support.comparing import culprits
from tests.support.models import normal, parse

MODEL = parse("g (float[N, C, H, W] x) => (y) { a = Sin(x) y = Exp(a) }")
LAYOUTS = [
    ("channels-last", lambda v: v.transpose(0, 2, 3, 1)),
    ("channels-last", lambda v: v[0].transpose(1, 2, 0)),
    ("channels-last", lambda v: v.transpose(0, 2, 3, 1).ravel()),
    ("channels-first", lambda v: v.transpose(0, 3, 1, 2)),
    ("flattened or squeezed", np.ravel),
    ("flattened or squeezed", lambda v: v.reshape(1, 3, -1, 1)),
    ("broadcast", lambda v: v.repeat(2, axis=0)),
]


@pytest.mark.parametrize(("layout", "laid_out"), LAYOUTS)
def test_values_in_another_layout_are_compared_and_the_report_says_so(layout, laid_out):
    x = normal(1, 3, 5, 7)
    trace, a, y = ox.record(MODEL, [x]), laid_out(np.sin(x)), laid_out(np.exp(np.sin(x)))
    comparison = ox.compare(trace, {"a": a, "y": y})
    assert comparison.ok
    assert f"Compared as {layout} on the other side: 'a', 'y'." in str(comparison)
    assert culprits(trace, {"a": a, "y": y * np.float32(1.1)}) == ["y"]


def test_a_shape_that_fits_both_ways_follows_the_rest_of_the_dump():
    source = parse("g (float[1, 2, 4, 4] x) => (y) { a = Sin(x) y = Concat<axis = 1>(a, x) }")
    trace = ox.record(source, [normal(1, 2, 4, 4)])
    last = {name: trace[name].transpose(0, 2, 3, 1) for name in "ay"}
    assert ox.compare(trace, last).ok
    assert culprits(trace, {"a": trace["a"], "y": last["y"]}) == ["y"]


def test_a_layout_that_the_content_cannot_decide_is_named_as_a_doubt():
    comparison = ox.compare(ox.record(MODEL, [normal(1, 3, 5, 7)]), {"y": normal(105, seed=1)})
    assert not comparison.ok
    assert "does not show if it is flattened or squeezed or channels-last" in str(comparison)


def test_another_arrangement_is_still_a_fault():
    trace = ox.record(parse("g (float[2, 3] x) => (y) { y = Neg(x) }"), [normal(2, 3)])
    for wrong in (trace["y"].T, trace["y"].reshape(3, 2), np.stack([trace["y"], -trace["y"]])):
        assert culprits(trace, {"y": wrong}) == ["y"]


def test_a_module_whose_result_the_export_broadcasts_is_still_compared():
    source = parse("""g (float[2, 1, 8] t, float[9, 8] places, int64[N, 1] i) => (y) {
        ["/wpe/Gather"] p = Gather(places, i)
        h = Add(t, p)
        ["/ln/Softmax"] y = Softmax(h) }""")
    given = [normal(2, 1, 8), normal(9, 8, seed=1)]
    module, export = (ox.record(source, [*given, i]) for i in ([[5], [2]], [[5]]))
    assert culprits(export, {"wpe": module["p"], "ln": module["y"]}) == ["p"]


@pytest.mark.parametrize("shape", [(1, 3, 5, 7), (1, 3, 3, 3)])
@pytest.mark.parametrize(("layout", "laid_out"), LAYOUTS)
def test_another_layout_is_found_under_a_foreign_name(layout, laid_out, shape):
    x = normal(*shape)
    trace, a, y = ox.record(MODEL, [x]), laid_out(np.sin(x)), laid_out(np.exp(np.sin(x)))
    comparison = ox.compare(trace, {"first": a, "last": y})
    assert comparison.ok
    assert f"Compared as {layout} on the other side" in str(comparison)
    assert culprits(trace, {"first": a, "last": y * np.float32(1.01)}) == ["y"]


@pytest.mark.parametrize("laid_out", [laid_out for _, laid_out in LAYOUTS])
def test_a_wrong_output_in_another_layout_under_a_foreign_name_is_not_ok(laid_out):
    source = parse("g (float[N, C, H, W] x) => (a, y) { a = Sin(x) b = Exp(a) y = Neg(b) }")
    trace = ox.record(source, [normal(1, 3, 5, 7)])
    comparison = ox.compare(trace, {"a": trace["a"], "last": laid_out(normal(1, 3, 5, 7, seed=1))})
    assert not comparison.ok
    assert "names={'last': 'y'}" in str(comparison)
    inner = laid_out(trace["b"])
    assert ox.compare(trace, {"a": trace["a"], "inner": inner, "again": inner}).ok


def test_a_column_is_compared_with_a_vector():
    source = parse("g (float[20, 3] x, float[3, 1] w) => (y) { a = Sin(x) y = MatMul(a, w) }")
    trace = ox.record(source, [normal(20, 3), normal(3, 1)])
    assert ox.compare(trace, {"scaler": trace["a"], "regressor": trace["y"][:, 0]}).ok
    assert not ox.compare(trace, {"scaler": trace["a"], "regressor": trace["y"][:, 0] + 5}).ok


def test_a_flat_output_stands_for_the_value_that_it_reshapes_too():
    source = parse("g (float[2, 3, 4] x) => (y) { a = Sin(x) y = Flatten(a) }")
    trace = ox.record(source, [normal(2, 3, 4)])
    assert ox.compare(trace, {"out": trace["y"].ravel()}).ok


def test_a_module_path_holds_in_another_layout_behind_a_gross_fault():
    source = parse(
        'g (float[N, C, H, W] x) => (y) { ["/one/Sin"] a = Sin(x) ["/two/Exp"] y = Exp(a) }'
    )
    trace = ox.record(source, [normal(1, 3, 5, 7)])
    dump = {"one": trace["a"].transpose(0, 2, 3, 1), "two": normal(1, 5, 7, 3, seed=1)}
    assert culprits(trace, dump) == ["y"]


def converted(rename, *, edges, factor=1.0):
    """Return a model, and its conversion to channels-last: throughout, or between its `edges`."""
    x, gain = normal(1, 3, 5, 7), normal(3, seed=1)
    body = "a = Mul({}, g) b = Tanh(a) c = Softmax<axis = {}>(b) {} = Exp(c)".format
    first = model(body("x", 1, "y"), "y", "x", g=gain[:, None, None])
    if edges:
        text = f"""i = Transpose<perm = [0, 2, 3, 1]>(x) {body("i", 3, "o")}
            y = Transpose<perm = [0, 3, 1, 2]>(o)"""
    else:
        text = f"i = Identity(x) {body('i', 3, 'y')}"
    last = renamed(model(text, "y", "x", g=gain * np.float32(factor)), rename)
    return run(first, [x]), run(last, [x if edges else x.transpose(0, 2, 3, 1)])


@pytest.mark.parametrize("rename", [str, "their_{}".format], ids=["same names", "renamed"])
@pytest.mark.parametrize("edges", [False, True])
def test_a_model_is_compared_with_its_channels_last_conversion(rename, edges):
    first, last = converted(rename, edges=edges)
    for sides in ((first, last), (last, first)):
        comparison = ox.compare(*sides)
        assert comparison.ok
        assert "Compared as channels-" in str(comparison)
    assert culprits(*converted(rename, edges=edges, factor=1.01)) == ["a"]


@pytest.mark.parametrize(
    ("ours", "theirs", "culprit"),
    [
        ("a = Sin(x) y = Transpose<perm = [0, 2, 3, 1]>(a)", "y = Sin(x)", "y"),
        (
            "a = Transpose<perm = [0, 2, 3, 1]>(x) y = Sin(a)",
            "a = Neg(n) n = Neg(x) y = Sin(a)",
            "a",
        ),
        ("a = Flatten<axis = 2>(x) y = Size(a)", "a = Flatten<axis = 3>(x) y = Size(a)", "a"),
        (
            "a = Flatten<axis = 2>(x) y = Size(a)",
            "a = Flatten<axis = 3>(x) y = Size(a) s = Neg(y)",
            "a",
        ),
    ],
)
def test_between_two_models_another_shape_without_a_cause_is_a_fault(ours, theirs, culprit):
    sides = (run(model(body, "y", "x"), [normal(1, 3, 5, 7)]) for body in (ours, theirs))
    assert culprits(*sides) == [culprit]


@pytest.mark.parametrize("laid_out", [laid_out for _, laid_out in LAYOUTS] + [lambda v: v[0]])
def test_a_value_of_ours_can_be_put_in_their_layout(laid_out):
    trace = ox.record(MODEL, [normal(1, 3, 5, 7)])
    other = blame_of(ox.compare(trace, {"y": laid_out(trace["y"])})).other
    np.testing.assert_array_equal(
        other.laid_out("y", trace["a"]), laid_out(trace["a"]), strict=True
    )


def test_a_transpose_that_does_nothing_is_no_layout():
    model = parse(
        "g (float[1, 3, 4, 5] x) => (y) { a = Neg(x) y = Transpose<perm = [0, 2, 3, 1]>(a) }"
    )
    x = normal(1, 3, 4, 5)
    assert culprits(ox.record(model, [x]), {"x": x, "a": -x, "y": -x}) == ["y"]


def test_where_every_axis_is_as_long_the_first_value_decides():
    x = normal(2, 6, 6, 6)
    trace = ox.record(parse("g (float[2, 6, 6, 6] x) => (y) { a = Neg(x) y = Abs(a) }"), [x])
    last = x.transpose(0, 2, 3, 1)
    assert ox.compare(trace, {"x": last, "a": -last, "y": np.abs(last)}).ok
    assert culprits(trace, {"x": x, "a": -x, "y": np.abs(last)}) == ["y"]
