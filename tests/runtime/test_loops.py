import gc
import os
import signal
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import onnxscope as ox
from tests.support.models import floats, normal, parse
from tests.support.oracle import assert_model_agrees, opsets, tensors

SUMMING = """body = b (ROW sum, ROW a, ROW c) => (ROW next, ROW p, ROW q) {
    p = Mul(a, c)  next = Add(sum, p)  q = Neg(next) }"""
FLAGS = st.lists(st.integers(0, 1), min_size=2, max_size=2)


def scan(opset, inputs="s, x, z", row="float[]", **attributes):
    body = SUMMING.replace("ROW", row)
    model = parse(
        f"""g (float[] s, float[] x, float[] z, int64[] lens) => (last, ps, qs) {{
            [scan] last, ps, qs = Scan({inputs}) <num_scan_inputs = 2, {body}> }}""",
        opset,
    )
    model.graph.node[0].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
    return model


@given(st.data(), opsets(11), FLAGS, FLAGS, st.integers(1, 4))
def test_scan(data, opset, input_directions, output_directions, length):
    input_axes, output_axes = (data.draw(st.tuples(*[st.integers(-3, 2)] * 2)) for _ in range(2))
    x, z = (np.moveaxis(data.draw(tensors((length, 2, 3))), 0, axis).copy() for axis in input_axes)
    model = scan(
        opset,
        row="float[2, 3]",
        scan_input_axes=input_axes,
        scan_output_axes=output_axes,
        scan_input_directions=input_directions,
        scan_output_directions=output_directions,
    )
    assert_model_agrees(model, {"s": normal(2, 3), "x": x, "z": z, "lens": np.int64([])})


@given(FLAGS, st.lists(st.integers(1, 4), min_size=1, max_size=3), st.booleans())
def test_scan_at_opset_8(directions, lengths, pass_lengths):
    batch = len(lengths)
    feeds = {"s": normal(batch, 2), "x": normal(batch, 4, 2), "z": normal(batch, 4, 2, seed=1)}
    model = scan(
        8, "lens, s, x, z" if pass_lengths else '"", s, x, z', "float[2]", directions=directions
    )
    assert_model_agrees(model, feeds | {"lens": np.int64(lengths)})


def test_a_scan_over_nothing_infers_the_shape_of_its_rows(device):
    feeds = {"s": floats(1, 2), "x": normal(0, 2), "z": normal(0, 2), "lens": []}
    last, ps, qs = ox.Evaluator(scan(16, scan_output_axes=[0, 1]), device=device).run(None, feeds)
    assert (last.tolist(), ps.shape, qs.shape) == ([1, 2], (0, 2), (2, 0))


def test_a_loop_of_no_trips_infers_its_rows_from_what_the_body_captures():
    model = parse("""g (int32[] x, int64 n) => (rows, counts) {
        rows, counts = Loop(n, "") <body = b (i, c) => (c, row, count) {
            row = Transpose(x)  count = Identity(i) }> }""")
    rows, counts = ox.Evaluator(model).run(None, [np.ones((2, 3), np.int32), 0])
    assert (rows.dtype, rows.shape, counts.dtype, counts.shape) == ("i4", (0, 3, 2), "i8", (0,))


@given(opsets(13), st.none() | st.integers(-1, 6), st.booleans(), st.integers(0, 4))
def test_loop(opset, trips, start, stop_at):
    model = parse(
        f"""g (float[2] x, int64 n, bool start, int64 stop) => (last, items, rows) {{
            empty = SequenceEmpty()
            last, items, rows = Loop({'""' if trips is None else "n"}, start, x, empty) <
                body = b (int64 i, bool c, float[2] v, seq(float[2]) s)
                    => (bool go, float[2] w, seq(float[2]) t, float[2] row) {{
                    w = Add(v, x)  row = Neg(w)  t = SequenceInsert(s, v)
                    go = Less(i, stop) }}> }}""",
        opset,
    )
    numbers = {"n": np.array(trips or 0), "start": np.array(start), "stop": np.array(stop_at)}
    assert_model_agrees(model, {"x": floats(1, 2), **numbers})


def test_without_a_condition_input_the_bodys_condition_is_ignored():
    """So says the specification. ONNX Runtime stops."""
    model = parse("""g (int64 n) => (counts) <bool no = {0}> {
        counts = Loop(n, "") <body = b (int64 i, bool c) => (bool go, int64 count) {
            go = Identity(no)  count = Identity(i) }> }""")
    assert ox.record(model, [3])["counts"].tolist() == [0, 1, 2]


def test_a_row_that_changes_its_shape_fails_at_the_loop():
    model = parse("""g (int64 n, float[1] x) => (last, rows) {
        [grow] last, rows = Loop(n, "", x) <body = b (i, c, v) => (c, w, row) {
            w = Concat<axis = 0>(v, v)  row = Identity(v) }> }""")
    with pytest.raises(ox.NodeError, match=r"grow .*'row' is f32\[1\] in iteration 0 but f32\[2\]"):
        ox.Evaluator(model).run(None, [2, [1]])


@pytest.mark.parametrize(
    ("attributes", "length", "cause"),
    [
        ({}, 3, r"differ in length: \[2, 3\]"),
        ({"scan_input_axes": [0, 5]}, 2, "axis 5 is out of range"),
        ({"scan_input_axes": [0]}, 2, "must have 2 entries"),
        ({"scan_output_directions": [0, 2]}, 2, "zeros or ones"),
    ],
)
def test_a_bad_scan(attributes, length, cause):
    feeds = {"s": normal(1), "x": normal(2, 1), "z": normal(length, 1), "lens": []}
    with pytest.raises(ox.NodeError, match=f"Node scan .*{cause}"):
        ox.Evaluator(scan(16, **attributes)).run(None, feeds)


def counting_to_three(inputs, condition="Less(v, two)"):
    return parse(f"""g (float x, int64 trips) => (float y) <float one = {{1}}> {{
        y = Loop({inputs}, x) <body = b (int64 i, bool go, float v) => (bool on, float w) {{
            w = Add(v, one)
            two = Add(one, one)
            on = {condition} }}> }}""")


@pytest.mark.parametrize(("inputs", "trips"), [('"", ""', 0), ('trips, ""', 2**63 - 1)])
def test_a_loop_that_only_its_ignored_condition_would_end_says_so(inputs, trips, device):
    with pytest.raises(ox.NodeError, match=r"never end.*after iteration 2.*without a condition in"):
        ox.Evaluator(counting_to_three(inputs), device=device).run(None, [0, trips])


def test_the_limit_on_events_names_a_loop_that_nothing_can_end():
    with pytest.warns(RuntimeWarning, match=r"\(Loop\) has no trip count and no condition input"):
        ox.record(counting_to_three('"", ""', "Identity(go)"), [0, 0], max_events=100)


@pytest.mark.parametrize("body", ["w = Neg(v)", ""], ids=["with a node", "empty"])
def test_a_real_ctrl_c_stops_an_endless_loop(body, request):
    model = parse(f"""g (float x) => (float y) {{
        a = Abs(x)
        y = Loop("", "", a) <body = b (i, c, v) => (c, {"w" if body else "v"}) {{ {body} }}> }}""")
    ctrl_c = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))

    def press_once_it_loops(event):
        if event.frames and event.frames[0].iteration == 3 and event.name == "i":
            ctrl_c.start()
        assert not event.frames or event.frames[0].iteration < 300_000, "Ctrl-C was lost"

    # A shell starts a background job with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    # Python discards an interrupt that lands in a collector's callback, and Hypothesis has one.
    gc.disable()
    request.addfinalizer(gc.enable)
    with pytest.warns(RuntimeWarning, match="interrupted"):
        trace = ox.record(model, [-2.0], hooks=[press_once_it_loops])
    assert trace["a"] == 2
    assert trace.events[-1].frames[0].iteration >= 3
