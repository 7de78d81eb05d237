import numpy as np
import onnx
import pytest
from onnx import TensorProto

import onnxscope as ox
from tests.repairing.support import (
    checked,
    in_ort,
    layers,
    normal,
    relative,
    round_trips,
    samples,
    saved,
)
from tests.support.models import parse, weighted
from tests.support.runtimes import every_node


def test_names_notes_and_open_shapes_survive(tmp_path):
    model = onnx.shape_inference.infer_shapes(layers([1000]))
    model.doc_string, model.graph.node[1].doc_string = "Model", "Node"
    onnx.helper.set_model_props(model, {"author": "Someone"})
    model.graph.node[1].metadata_props.add(key="namespace", value="layer")
    before = model.SerializeToString()
    _, repaired = checked(model, samples(4, 64), tmp_path)
    assert model.SerializeToString() == before
    assert (repaired.doc_string, repaired.metadata_props) == ("Model", model.metadata_props)
    assert (repaired.graph.input, repaired.graph.output) == (model.graph.input, model.graph.output)
    nodes = {node.name: node for node in repaired.graph.node}
    assert nodes.keys() >= {node.name for node in model.graph.node}
    assert (nodes["m0"].doc_string, nodes["m0"].metadata_props[0].value) == ("Node", "layer")
    assert {v.name for v in repaired.graph.value_info} == {v.name for v in model.graph.value_info}


def test_inputs_and_outputs_become_half_if_asked(tmp_path):
    result = ox.repair(layers([1]), samples(4, 64), candidate="float16", keep_io_types=False)
    graph = saved(result, tmp_path).graph
    ends = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
    assert (result.ok, ends) == (True, {TensorProto.FLOAT16})
    assert "Cast" not in {node.op_type for node in graph.node}


def test_a_loop_carries_in_float32_only_what_needs_it(tmp_path):
    model = weighted(
        """g (float[4] x) => (float[4] y, float[4] z)
                <int64 n = {5}, float gain = {30}, bool go = {1}> {
            h = Tanh(x)
            big, small = Loop(n, go, h, h) <body = b (int64 i, bool c, float[4] u, float[4] v)
                    => (bool c2, float[4] u2, float[4] v2) {
                c2 = Identity(c)  [grow] u2 = Mul(u, gain)  p = MatMul(v, w)  [calm] v2 = Tanh(p) }>
            a = Abs(big)  y = Log(a)  z = Neg(small) }""",
        w=normal(4, 4) / 2,
    )
    result, repaired = checked(model, samples(4), tmp_path)
    assert "grow" in result.kept
    assert "calm" not in result.kept
    (body,) = (node.attribute[0].g for node in repaired.graph.node if node.op_type == "Loop")
    carried = [each.type.tensor_type.elem_type for each in body.input[2:]]
    assert carried == [TensorProto.FLOAT, TensorProto.FLOAT16]


def test_each_call_of_a_function_gets_the_types_that_it_needs(tmp_path):
    model = parse(
        """g (float[8] x) => (float[8] y, float[8] z) <float[8] k = {1,2,3,4,5,6,7,3000}> {
            t = Tanh(x)  a = local.Size(t)  y = local.Size(a)  b = Mul(t, k)  z = local.Size(b) }
        <domain: "local", opset_import: ["": 20]>
        Size (v) => (r) {
            one = Constant<value_float = 1.0>()  s = Mul(v, v)  q = Add(s, one)  r = Sqrt(q) }""",
        domains=', "local": 1',
    )
    _, repaired = checked(model, samples(8), tmp_path)
    assert 1 <= len(repaired.functions) <= 3
    assert sum(node.domain == "local" for node in repaired.graph.node) == 3


@pytest.mark.parametrize(("gain", "is_kept"), [(2, False), (1e6, True)])
def test_a_sequence_has_one_type_throughout(gain, is_kept, tmp_path):
    model = weighted(
        """g (float[4] x) => (float[16] y) <int64 n = {3}, bool go = {1}> {
            h = Tanh(x)  e = SequenceEmpty()  [start] s = SequenceInsert(e, h)
            all = Loop(n, go, s) <body = b (int64 i, bool c, seq(float[4]) t)
                    => (bool c2, seq(float[4]) t2) {
                c2 = Identity(c)  p = Mul(h, gain)  t2 = SequenceInsert(t, p) }>
            j = ConcatFromSequence<axis = 0>(all)  y = Div(j, gain) }""",
        gain=np.float32(gain),
    )
    result, _ = checked(model, samples(4), tmp_path)
    assert ("start" in result.kept) == is_kept


def test_scales_of_a_shape_and_operators_without_the_type_stay(tmp_path):
    model = weighted(
        """g (float[1, 1, 3, 3] x) => (float[1, 1, H, W] y) {
            h = Tanh(x)  r = Resize(h, , scales)  y = Neg(r) }""",
        scales=np.float32([1, 1, 1.3334, 1.3334]),
    )
    _, repaired = checked(model, samples(1, 1, 3, 3), tmp_path)
    assert repaired.graph.initializer[0].data_type == TensorProto.FLOAT


def test_no_value_goes_down_and_up_through_a_reshape(tmp_path):
    model = parse("""g (float[4] x) => (float[2, 2] y) <float k = {1000}, int64[2] to = {2, 2}> {
        a = Add(x, k)  b = Reshape(a, to)  y = Sub(b, k) }""")
    _, repaired = checked(model, samples(4), tmp_path, max_error=1e-3)
    assert not round_trips(repaired)
    assert "Cast" not in {node.op_type for node in every_node(repaired.graph)}


@pytest.mark.parametrize("opset", [11, 17])
def test_bfloat16_raises_the_opset_and_keeps_the_notes(opset, tmp_path):
    model = parse(
        """g (float[1, 8, 6, 6] x) => (float[1, 32, 1, 1] y) {
            [conv] c = Conv(x, w)  r = Relu(c)  y = ReduceMean<axes = [2, 3]>(r) }""",
        opset,
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(32, 8, 3, 3), "w"))
    model.graph.node[0].metadata_props.add(key="namespace", value="stem")
    onnx.helper.set_model_props(model, {"author": "Someone"})
    result = ox.repair(model, inputs := samples(1, 8, 6, 6), candidate="bfloat16")
    repaired = saved(result, tmp_path)
    assert (result.ok, result.kept, repaired.opset_import[0].version) == (True, [], 22)
    assert repaired.graph.initializer[0].data_type == TensorProto.BFLOAT16
    assert repaired.metadata_props == model.metadata_props
    assert [n.metadata_props[0].value for n in repaired.graph.node if n.name == "conv"] == ["stem"]
    (y,) = ox.Evaluator(repaired).run(None, inputs[0])
    assert 0 < relative(y, in_ort(model, inputs[0])[0]) < 0.01


LOCAL = ', "local": 1'
FUNCTION = '<domain: "local", opset_import: ["": 20, "local": 1]>'
BRANCHES = [{"x": normal(4), "c": np.array(c)} for c in (True, False)]


def in_both_runtimes(model, inputs, folder):
    """Repair a model that needs nothing kept, and that ONNX's own evaluator cannot run."""
    result = ox.repair(model, inputs, candidate="float16")
    assert (result.ok, result.kept) == (True, [])
    repaired = saved(result, folder)
    for feeds in inputs:
        assert relative(in_ort(repaired, feeds), in_ort(model, feeds)) < 0.01
    return repaired


def test_no_value_goes_down_and_up_on_its_way_through_a_loop(tmp_path):
    scaler = "ai.onnx.ml.Scaler <offset = [0.5], scale = [2.0]>"  # It has only float32.
    model = parse(
        f"""g (float[4] x) => (float[4] y) <int64 n = {{2}}, bool go = {{1}}> {{
            a = {scaler} (x)
            u = Loop(n, go, a) <body = b (int64 i, bool c, float[4] s) => (bool c2, float[4] s2) {{
                c2 = Identity(c)  t = Transpose(s)  q = {scaler} (t)  s2 = Identity(q) }}>
            v = Transpose(u)  y = {scaler} (v) }}""",
        domains=', "ai.onnx.ml": 3',
    )
    repaired = saved(ox.repair(model, samples(4), candidate="float16"), tmp_path)
    assert "Cast" not in {node.op_type for node in every_node(repaired.graph)}


def test_a_cast_of_the_models_own_reads_a_value_before_it_is_rounded(tmp_path):
    model = parse("""g (float[4] x) => (double[4] y, float[4] z) {
        y = Cast <to = 11> (x)  h = Tanh(x)  z = Neg(h) }""")
    _, repaired = checked(model, inputs := samples(4), tmp_path)
    assert not round_trips(repaired)
    np.testing.assert_array_equal(in_ort(repaired, inputs[0])[0], inputs[0]["x"])


def test_a_double_is_not_rounded_on_its_way_to_a_kept_node(tmp_path):
    model = parse("""g (double[4] d) => (float[4] y, float[4] z) <float gain = {1e5}> {
        c = Cast <to = 1> (d)  y = Mul(c, gain)  z = Tanh(c) }""")
    _, repaired = checked(model, [{"d": np.arange(4) / 3}], tmp_path)
    (cast,) = (node for node in repaired.graph.node if node.input == ["d"])
    assert cast.attribute[0].i == TensorProto.FLOAT


def test_an_output_may_be_a_weight_an_input_or_another_output(tmp_path):
    model = weighted(
        """g (float[4] x) => (float[4] y, float[4] y, float[4] x, float[4, 4] w) {
            y = MatMul(x, w) }""",
        w=normal(4, 4),
    )
    _, repaired = checked(model, samples(4), tmp_path)
    assert repaired.graph.output == model.graph.output


@pytest.mark.parametrize("is_given", [False, True])
def test_a_weight_that_is_an_input_keeps_its_type_if_any_sample_gives_it(is_given, tmp_path):
    model = weighted(
        "g (float[4] x, float[4, 99] w) => (float[99] y) { y = MatMul(x, w) }", w=normal(4, 99)
    )
    inputs = samples(4, count=4)
    if is_given:
        inputs[3]["w"] = normal(4, 99, seed=1)  # That sample is held back.
    result, repaired = checked(model, inputs, tmp_path)
    assert (repaired.graph.input == model.graph.input) == is_given
    assert ("Weights that are also inputs" in str(result)) != is_given


def test_a_call_that_takes_a_kept_sequence_leaves_its_other_operands_half(tmp_path):
    model = parse(
        f"""g (float[4] x) => (float[8] y, float[4] z) <float gain = {{1e5}}> {{
            [calm] h = Tanh(x)  b = Mul(x, gain)  s = SequenceConstruct(b, b)
            u, z = local.Both(s, h)  y = Div(u, gain) }}
        {FUNCTION} Both (s, v) => (r, t) {{ r = ConcatFromSequence <axis = 0> (s)  t = Neg(v) }}""",
        domains=LOCAL,
    )
    result, _ = checked(model, samples(4), tmp_path)
    assert "calm" not in result.kept


def test_a_function_may_be_given_a_graph_and_an_unused_one_survives(tmp_path):
    model = parse(
        f"""g (float[4] x, bool c) => (float[4] y) {{
            y = local.Either <first = t () => (float[4] k) {{
                k = Constant <value_floats = [1.1, 2.0, 3.0, 4.0]> () }}> (x, c) }}
        {FUNCTION} Either <first> (v, c) => (r) {{
            r = If(c) <then_branch: graph = @first,
                else_branch = e () => (float[4] n) {{ n = Tanh(v) }}> }}
        {FUNCTION} Unused (v) => (r) {{ r = Neg(v) }}""",
        domains=LOCAL,
    )
    assert model.functions[1] in in_both_runtimes(model, BRANCHES, tmp_path).functions


def test_a_body_may_declare_what_it_captures(tmp_path):
    model = parse("""g (float[4] x, bool c) => (float[4] y) {
        h = Tanh(x)
        y = If(c) <then_branch = t () => (float[4] r) <float[4] h> { r = Neg(h) },
            else_branch = e () => (float[4] r) { r = Abs(h) }> }""")
    assert checked(model, BRANCHES, tmp_path)[0].kept == []


def test_a_model_without_standard_operators_imports_them_for_its_casts(tmp_path):
    model = weighted("g (float[4] x) => (float[4] y) { y = com.microsoft.Gelu(x) }")
    del model.opset_import[0]
    repaired = in_both_runtimes(model, samples(4), tmp_path)
    assert [node.op_type for node in repaired.graph.node] == ["Cast", "Gelu", "Cast"]


def test_kept_names_the_originals_nodes_after_the_opset_is_raised():
    model = parse(
        f"""g (float[4] x, bool c) => (float[4] y) {{
            a = local.Cancel(x)
            y = If(c) <then_branch = t () => (float[4] r) {{ [unseen] r = Sin(a) }},
                else_branch = e () => (float[4] r) {{ [seen] r = Sin(a) }}> }}
        {FUNCTION} Cancel (v) => (r) {{
            k = Constant <value_float = 300.0> ()  [up] n = Add(v, k)  [down] r = Sub(n, k) }}""",
        domains=LOCAL,
    )
    result = ox.repair(model, BRANCHES[1], candidate="bfloat16")
    assert (result.ok, result.kept) == (True, ["up", "down", "unseen"])
