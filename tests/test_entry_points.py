"""Two ways to ask one question give one answer."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import onnxscope as ox
from onnxscope import example
from tests.support.models import normal, parse
from tests.support.runtimes import session_for
from tests.trace.file.support import plain

# Each takes two earlier values. Between them they overflow, make NaN, draw, branch and fail.
_NODES = [
    "{y} = Add({a}, {b})",
    "{y} = Mul({a}, {b})",
    "{y} = Div({a}, {b})",
    "{y} = MatMul({a}, w)",
    "{y} = Exp({a})",
    "{y} = Sqrt({a})",
    "{y} = Round({a})",
    "{y} = Softmax({a})",
    "{y} = RandomNormalLike({a})",
    "{y} = Gather({a}, rows)",
    "{y}_shape = Shape({a}) {y} = Reshape({b}, {y}_shape)",
    """{y} = Loop(trips, , {a}) <body = b (int64 i, bool go, T[3, 4] v) => (bool on, T[3, 4] u) {{
        on = Identity(go) u = Mul(v, {b}) }}>""",
    """{y} = If(flag) <then_branch = t () => (T[3, 4] {y}_t) {{ {y}_t = Neg({a}) }},
        else_branch = e () => (T[3, 4] {y}_e) {{ {y}_e = Abs({b}) }}>""",
]


@st.composite
def problems(draw):
    """A model of a few random nodes, and its inputs."""
    names, lines = ["x"], []
    for number in range(draw(st.integers(1, 6))):
        a, b = (draw(st.sampled_from(names)) for _ in "ab")
        names.append(f"v{number}")
        lines.append(draw(st.sampled_from(_NODES)).format(y=names[-1], a=a, b=b))
    kind, dtype = draw(st.sampled_from([("float", np.float32), ("float16", np.float16)]))
    text = f"""g (T[3, 4] x, int64 trips, bool flag, int64[3] rows) => (T[3, 4] {names[-1]}) {{
        {" ".join(lines)} }}"""
    model = parse(text.replace("T[", f"{kind}["))
    model.graph.initializer.append(numpy_helper.from_array(normal(4, 4).astype(dtype), "w"))
    x = normal(3, 4, seed=draw(st.integers(0, 9))) * draw(st.sampled_from([1, 30, 300]))
    others = {"trips": draw(st.integers(0, 3)), "flag": draw(st.booleans())}
    return model, {"x": x.astype(dtype), "rows": [2, 0, draw(st.sampled_from([1, 1, 7]))], **others}


def finished(debugger):
    debugger.resume()
    return debugger


def told(comparison):
    figures = [(f.value, f.verdict, f.local_error, f.total_error) for f in comparison.findings]
    return repr(figures), str(comparison)


def check_agreement(model, inputs, options):
    trace, baseline = ox.record(model, inputs, **options), ox.record(model, inputs)
    debugger = finished(ox.debug(model, inputs, **options, expected=baseline))
    unset = {"device": "cpu", "precision": None, "seed": 0, "node_by_node": False}
    alongside = finished(ox.debug(model, inputs, **options, against=unset))
    # The second sample meets an engine that has been used.
    sweep = ox.sweep(model, [inputs] * 2, candidate=options)
    opened = finished(sweep.debug(1))
    for each in (debugger, alongside, opened):
        assert plain(dict(each.trace)) == plain(dict(trace))
        assert (each.trace.notes, str(each.trace.error)) == (trace.notes, str(trace.error))
    assert all(note in repr(sweep) for note in trace.notes)

    evaluator = ox.Evaluator(model, **options)
    for _ in range(2):
        try:
            values = evaluator.run(None, inputs, intermediate=True)
        except ox.NodeError as error:
            values = error
        assert str(values) == str(trace.error) or plain(values) == plain(dict(trace))
        assert evaluator.notes == trace.notes
    if trace.error or baseline.error:
        assert len(sweep.failures) == 2
        return

    comparison = ox.compare(trace, baseline)
    for each in (debugger, alongside, opened):
        assert told(each.comparison) == told(comparison)
    culprit = next((finding.node.id for finding in comparison.culprits), None)
    for sample in sweep.samples:
        assert (sample.ok, sample.culprit and sample.culprit.id) == (comparison.ok, culprit)


@pytest.mark.parametrize("name", ["cpu", "cuda", "ort"])
@settings(max_examples=max(40, settings().max_examples // 3))
@given(problem=problems(), data=st.data())
def test_every_entry_point_gives_the_same_values_notes_and_findings(name, cuda, problem, data):
    options = {"device": name, "seed": data.draw(st.integers(0, 2))}
    if name == "ort":
        options["node_by_node"] = data.draw(st.booleans())
    else:
        options["precision"] = data.draw(st.sampled_from([None, "float16", "float64"]))
    with warnings.catch_warnings(action="ignore"):
        check_agreement(*problem, options)


def test_on_the_example_they_all_see_what_onnx_runtime_hides():
    inputs = dict(np.load(example.INPUTS))
    check_agreement(example.MODEL, inputs, {"device": "ort", "seed": 0})
    result = ox.sweep(example.MODEL, [inputs], candidate="ort")
    assert (result.ok, "passed their results on unrounded" in str(result)) == (False, True)


@pytest.mark.parametrize("node_by_node", [False, True])
def test_stepping_takes_the_integer_path_that_a_session_takes_for_its_weights(node_by_node):
    random = np.random.default_rng(1)
    model = parse(
        """g (float[8, 256] x) => (float[8, 256] y) { y = com.microsoft.MatMulNBits<
            K = 256, N = 256, bits = 4, block_size = 32, accuracy_level = 4>(x, b, s) }""",
        domains=', "com.microsoft": 1',
    )
    weights = {
        "b": random.integers(0, 256, (256, 8, 16), np.uint8),
        "s": random.uniform(0.01, 0.02, 2048).astype(np.float32),
    }
    model.graph.initializer.extend(map(numpy_helper.from_array, weights.values(), weights))
    inputs = {"x": normal(8, 256)}
    debugger = finished(ox.debug(model, inputs, device="ort", node_by_node=node_by_node))
    (theirs,) = session_for(model.SerializeToString()).run(None, inputs)
    np.testing.assert_array_equal(debugger.trace["y"], theirs)
    edited = ox.record(model, inputs, device="ort", node_by_node=node_by_node, overrides=weights)
    np.testing.assert_array_equal(edited["y"], theirs)
