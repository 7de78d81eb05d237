import json

import onnx
import pytest

from tests.support.models import looping, parse
from tests.support.networks import transformer


@pytest.fixture
def problems(command):
    """Return a function from a graph's text to the check and the node of each problem."""

    def check(text):
        onnx.save(parse(text, domains=', "mine": 1'), "model.onnx")
        status, printed, errors = command("check model.onnx --json")
        rows = json.loads(printed)["problems"]
        assert (status, errors) == (bool(rows), "")
        assert not any("<node" in row["message"] or "Error]" in row["message"] for row in rows)
        return [(row["check"], row["node"]) for row in rows]

    return check


def test_sound_models_have_none(command):
    onnx.save(looping(), "a.onnx")
    onnx.save(transformer()[0], "b.onnx", save_as_external_data=True, size_threshold=0)
    for file in ("a.onnx", "b.onnx"):
        status, printed, _ = command(f"check {file}")
        assert (status, printed.count(" ok\n")) == (0, 6)


def test_each_node_that_the_checker_refuses_is_named(problems):
    found = problems("""g (float[2] x) => (float[2] y) {
        [twin] a = Relu<slope = 1>(x)
        [twin] b = Neg(a)
        y = Abs<sign = 1>(b) }""")
    assert [node for check, node in found if check == "checker"] == ["twin", "Abs#2"]


def test_each_shape_that_cannot_be_is_named_but_not_what_follows_from_it(problems):
    found = problems("""g (float[2, 3] x, float[4] v) => (float[2] y, float[9] z) {
        [product] a = MatMul(x, v)
        [follows] y = Relu(a)
        [declared] z = Neg(v) }""")
    assert found == [("shapes", "product"), ("shapes", "declared"), ("run", "product")]


def test_two_branches_may_use_one_name_as_a_merged_decoders_do(problems):
    assert not problems("""g (bool go, float[2] x, float[3] v) => (int64[1] y) { y = If(go) <
        then_branch = yes () => (int64[1] a) { size = Shape(x)  a = Abs(size) },
        else_branch = no () => (int64[1] b) { size = Shape(v)  b = Abs(size) }> }""")


def test_a_problem_in_a_body_names_the_inner_node(problems):
    found = problems("""g (bool go, float[2] x, float[3] v) => (float[2] y) {
        [outer] y = If(go) <
            then_branch = yes () => (float[2] a) { [inner] a = Add(x, v) },
            else_branch = no () => (float[2] b) { b = Identity(x) }> }""")
    assert found[0] == ("shapes", "inner")


def test_each_unknown_operator_is_named_once(problems):
    found = problems("""g (float[2] x) => (float[2] y) {
        [first] a = mine.Warp(x)
        [second] y = mine.Weft(a) }""")
    assert found == [("operators", "first"), ("operators", "second")]


def test_a_nan_is_named_where_it_is_born(problems):
    found = problems("g (float[9] x) => (float[9] y) { [root] a = Sqrt(x) y = Neg(a) }")
    assert found == [("numerics", "root")]


def test_a_graph_that_cannot_be_loaded_is_a_finding(problems):
    assert problems("g (float[2] x) => (float[2] y) { y = Add(x, ghost) }")[0] == ("loading", None)


def test_what_cannot_be_checked_is_said(command):
    onnx.save(parse("g (map(int64, float) x) => (map(int64, float) x) {}"), "model.onnx")
    status, printed, _ = command("check model.onnx")
    assert (status, "run        not checked: Input 'x' declares no tensor" in printed) == (0, True)


def test_a_node_in_training_mode_is_named(command):
    text = "g (float[4] x) => (float[4] y) <bool on = {1}> { [drop] y = Dropout(x, , on) }"
    onnx.save(parse(text), "model.onnx")
    status, printed, _ = command("check model.onnx")
    assert (status, "In training mode: drop (Dropout)." in printed) == (0, True)


@pytest.mark.parametrize(
    ("opset", "attributes", "outputs"), [(15, "<training_mode = 1>", "m, v"), (9, "", "m, v, a, c")]
)
@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_training_mode_is_named_in_either_branch(opset, attributes, outputs, device, command):
    model = parse(
        f"""g (float[4, 2] x, bool go) => (float[4, 2] y) <float[2] s = {{1, 1}}> {{
        y = If(go) <
            then_branch = yes () => (float[4, 2] o) {{
                [first] o, {outputs} = BatchNormalization{attributes}(x, s, s, s, s) }},
            else_branch = no () => (float[4, 2] z) {{
                [sound] n = BatchNormalization(x, s, s, s, s)
                [second] z, {outputs} = BatchNormalization{attributes}(n, s, s, s, s) }}> }}""",
        opset,
    )
    onnx.save(model, "model.onnx")
    named = "In training mode: first (BatchNormalization), second (BatchNormalization). Export"
    assert named in command(f"check model.onnx --device {device}")[1]


def test_each_operator_in_training_mode_is_named_though_the_run_ends_before_it(command):
    drops = " ".join(f"[drop{i}] d{i + 1} = Dropout(d{i}, , on)" for i in range(5))
    text = f"""g (float[4, 2] x, bool maybe) => (float[4, 2] y) <float[2] s = {{1, 1}}> {{
        on = Constant<value = bool {{1}}>()
        unknown = mine.Warp(x)
        d0 = Dropout(unknown, , maybe)
        {drops}
        [norm] y, m, v = BatchNormalization<training_mode = 1>(d5, s, s, s, s) }}"""
    onnx.save(parse(text, domains=', "mine": 1'), "model.onnx")
    named = "drop1 (Dropout), drop2 (Dropout), norm (BatchNormalization) and 2 other nodes."
    assert f"In training mode: drop0 (Dropout), {named}" in command("check model.onnx")[1]
