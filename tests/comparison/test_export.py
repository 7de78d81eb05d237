import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxscope as ox
from onnxscope.comparison.export import Reproduction, export
from onnxscope.model import standalone
from onnxscope.model.loading import load
from tests.support.models import HOSTILE, chain, floats, hostile, looping, normal, parse, single


def case(model, inputs, expected, nodes=slice(None), **changes):
    graph = load(model).graph
    whole = Reproduction(graph.nodes[nodes], graph.weights, inputs, expected, expected, 1e-5, 0, "")
    return replace(whole, **changes)


def root(**changes):
    return case(chain(), {"a": floats(3, 8)}, {"c": floats(2, 3)}, slice(1, 3), **changes)


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report"


@pytest.fixture
def reproduce(report):
    """Export, have ONNX check the model, and return the script's exit status."""

    def run(reproduction, *arguments):
        assert export(reproduction, report) == report
        onnx.checker.check_model(report / "model.onnx", full_check=True)
        return runpy.run_path(str(report / "reproduce.py"))["main"](*arguments)

    return run


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_region_is_written_in_onnxs_test_layout(reproduce, report):
    assert reproduce(root(actual={"c": floats(2, 4)})) == 0
    data = {"test_data_set_0/input_0.pb": [3, 8], "test_data_set_0/output_0.pb": [2, 3]}
    data["actual_0.pb"] = [2, 4]
    assert files(report) == {"model.onnx", "reproduce.py", *data}
    for name, values in data.items():
        assert numpy_helper.to_array(onnx.load_tensor(report / name)).tolist() == values
    graph = onnx.load(report / "model.onnx").graph
    assert [node.name for node in graph.node] == ["head/shift", "tail/root"]
    assert [weight.name for weight in graph.initializer] == ["one"]
    assert [*graph.input, *graph.output] == [helper.make_tensor_value_info(n, 1, [2]) for n in "ac"]


def test_the_script_runs_from_anywhere_without_onnxscope(report, tmp_path):
    wrong = replace(root(), expected={"c": floats(2, 3.5)}, explanation="Sqrt is off.")
    script = export(wrong, str(report)) / "reproduce.py"
    done = subprocess.run([sys.executable, script, "cpu"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1
    assert b"FAIL 'c': worst difference 0.5 at [1]: 3.0, expected 3.5; 1 of 2" in done.stdout
    assert "# Sqrt is off.\n" in script.read_text()
    assert "onnxscope" not in script.read_text()


def test_a_missing_provider_is_no_pass_on_the_cpu(reproduce, capsys):
    assert reproduce(root(), "NoSuchExecutionProvider") == 2
    assert "CPUExecutionProvider" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("result", "expected", "rtol", "atol", "status"),
    [
        (floats(101), floats(100), 0.011, 0, 0),
        (floats(101), floats(100), 0.009, 0, 1),
        (floats(1), floats(0), 0, np.float32(1), 0),
        (floats(np.nan, np.inf), floats(np.nan, np.inf), 0, 0, 0),
        (floats(np.nan), floats(1), np.inf, np.inf, 1),
        (floats(1), floats(np.inf), 1, 1, 1),
        (floats(1, 1), floats(1), 1, 1, 1),
        (floats(), floats(), 0, 0, 0),
        (np.array(-128, np.int8), np.array(127, np.int8), 0, 1, 1),
        (np.array([2**62]), np.array([2**62 + 1]), 0, 0, 1),
        (np.array([True]), np.array([False]), 0, 0, 1),
        (np.array(["é"], object), np.array(["é"], object), 0, 0, 0),
        (np.array(["a"], object), np.array(["b"], object), 1, 1, 1),
    ],
)
def test_the_tolerance(reproduce, result, expected, rtol, atol, status):
    model, feeds = single("Identity", [result])
    assert reproduce(case(model, feeds, {"y0": expected}, rtol=rtol, atol=atol)) == status


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 4), (13, 7), (17, 8), (21, 10)])
def test_the_opset_is_kept_with_the_lowest_ir_version(reproduce, report, opset, ir_version):
    model, feeds = single("Neg", [floats(1)], opset=opset)
    assert reproduce(case(model, feeds, {"y0": floats(-1)})) == 0
    written = onnx.load(report / "model.onnx")
    assert written.ir_version == ir_version
    assert list(written.opset_import) == [helper.make_opsetid("", opset)]


def test_an_operator_that_the_optimizer_used_before_its_opset(reproduce, report):
    model, feeds = single("LayerNormalization", [floats(1, 3), floats(1, 1)], opset=11)
    assert reproduce(case(model, feeds, {"y0": floats(-1, 1)})) == 0
    assert onnx.load(report / "model.onnx").opset_import[0].version == 17


def test_the_report_can_be_debugged(report):
    export(root(), report)
    assert ox.compare(ox.record(report / "model.onnx", report), report).ok


def test_a_float16_overflow_against_float32_values(reproduce, report):
    x = np.array([300], np.float16)
    model, feeds = single("Mul", [x, x])
    assert reproduce(case(model, feeds, {"y0": floats(90_000)})) == 1
    assert onnx.load(report / "model.onnx").graph.output[0].type.tensor_type.elem_type == 10


def test_a_microsoft_node_has_the_precision_of_its_operands(reproduce):
    model, feeds = single("QuickGelu", [np.float16([0, 20])], domain="com.microsoft", opset=1)
    assert reproduce(case(model, feeds, {"y0": floats(0, 20)}, actual={"y0": feeds["x0"]})) == 0


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
@pytest.mark.parametrize("narrow_input", [True, False])
def test_types_that_numpy_lacks(reproduce, dtype, narrow_input):
    x, y = (floats(1, -2, 3), floats(1, -2, 3).astype(dtype))[:: -1 if narrow_input else 1]
    model, feeds = single("Cast", [x], opset=25, to=helper.np_dtype_to_tensor_dtype(y.dtype))
    assert reproduce(case(model, feeds, {"y0": y})) == 0


def test_a_loop_takes_what_its_body_captures(reproduce):
    inputs = {"trips": np.array(2), "start": floats(1, 3)}
    expected = {"end": floats(4, 12), "history": floats([2, 6], [4, 12])}
    assert reproduce(case(looping(), inputs, expected, slice(1, 2))) == 0


def test_each_call_of_a_function_keeps_its_attributes(reproduce, report):
    opsets = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    model = parse(
        f"""g (float[1] x) => (float[1] y) {{
            a = local.Leak <slope = 0.5> (x)
            b = local.Leak <slope = 0.25> (a)
            y = local.Outer(b)
        }}
        {opsets} Leak <slope> (v) => (w) {{ w = LeakyRelu <alpha: float = @slope> (v) }}
        {opsets} Outer (v) => (w) {{ w = local.Leak <slope = 0.5> (v) }}""",
        domains=', "local": 1',
    )
    assert reproduce(case(model, {"x": floats(-16)}, {"y": floats(-1)})) == 0
    assert len(onnx.load(report / "model.onnx").functions) == 3


@pytest.mark.parametrize("name", ["", "same"])
def test_empty_and_repeated_node_names(reproduce, name):
    model = looping()
    for node in (*model.graph.node, *model.graph.node[1].attribute[0].g.node):
        node.name = name
    assert (
        reproduce(case(model, {"x": floats(1, 3), "trips": np.array(1)}, {"y": -floats(2, 6)})) == 0
    )


HALF = np.float16([1, 2])


@pytest.mark.parametrize(
    ("node", "inputs", "y", "opset"),
    [
        ("SequenceInsert(s, t)", {"s": [HALF[:1]], "t": HALF}, [HALF[:1], HALF], 20),
        ("SequenceInsert(s, t)", {"s": [], "t": HALF}, [HALF], 20),
        ("SequenceEmpty <dtype = 7> ()", {}, [], 20),
        ("OptionalGetElement(o)", {"o": HALF}, HALF, 15),
        ("OptionalGetElement(o)", {"o": [HALF]}, [HALF], 15),
        ("OptionalHasElement(o)", {"o": None}, np.array(False), 18),
        ("Optional(t)", {"t": HALF}, HALF, 15),
        ("Optional <type: type_proto = int64[2]> ()", {}, None, 15),
        (
            'ai.onnx.ml.ZipMap <classlabels_strings = ["é"]> (t)',
            {"t": floats([1])},
            [{"é": 1.0}],
            20,
        ),
        (
            "ai.onnx.ml.DictVectorizer <int64_vocabulary = [4, 5]> (m)",
            {"m": {5: 2.0}},
            floats([0, 2]),
            20,
        ),
    ],
)
def test_sequences_optionals_and_maps(reproduce, node, inputs, y, opset):
    model = parse(f"g ({', '.join(inputs)}) => (y) {{ y = {node} }}", opset, ', "ai.onnx.ml": 1')
    assert reproduce(case(model, inputs, {"y": y})) == 0


def test_a_sequence_reads_back_with_onnx_and_keeps_its_declared_type(report):
    model = parse(
        "g (seq(uint8[N]) s, float[1] t) => (n, y) {n = SequenceLength(s) y = SequenceConstruct(t)}"
    )
    inputs, expected = {"s": [], "t": floats(7)}, {"n": np.array(0), "y": [floats(7)]}
    export(case(model, inputs, expected, types=load(model).graph.types), report)
    saved = onnx.SequenceProto.FromString((report / "test_data_set_0/output_1.pb").read_bytes())
    assert numpy_helper.to_list(saved) == [7]
    sequence = onnx.load(report / "model.onnx").graph.input[0].type.sequence_type
    assert sequence.elem_type.tensor_type.elem_type == onnx.TensorProto.UINT8


def test_attributes_whose_type_lowering_loses(reproduce):
    sparse = helper.make_sparse_tensor(
        *map(numpy_helper.from_array, (floats(5), np.array([1]))), [2]
    )
    model, _ = single("Constant", [], sparse_value=sparse)
    empty = model.graph.node.add(op_type="Constant", output=["y1"])
    empty.attribute.add(name="value_floats", type=onnx.AttributeProto.FLOATS)
    assert reproduce(case(model, {}, {"y0": floats(0, 5), "y1": floats()})) == 0


def test_tensors_too_large_for_a_protobuf_go_beside_it(reproduce, report, monkeypatch):
    monkeypatch.setattr(standalone, "_INLINE_LIMIT", 2000)
    x, a, b = (normal(600, seed=seed) for seed in range(3))
    model, _ = single("Sum", [x, a, b])
    weights = {"x1": a, "x2": b}
    assert reproduce(case(model, {"x0": x}, {"y0": x + a + b}, weights=weights, atol=1e-6)) == 0
    assert {"model.onnx.data", "test_data_set_0/input_0.pb.data"} < files(report)
    assert (report / "model.onnx").stat().st_size < 1000


def test_text_from_a_model_stays_text(reproduce, report, capsys):
    explanation = f'coding: rot13 """\rraise SystemExit\n\\g<9> \0\ud800 {HOSTILE}\\'
    inputs, expected = {f"x{HOSTILE}": floats(4)}, {HOSTILE: floats(9)}
    assert reproduce(case(hostile(), inputs, expected, slice(2), explanation=explanation)) == 0
    assert "\x1b" not in capsys.readouterr().out + (report / "reproduce.py").read_text("utf-8")


@pytest.mark.parametrize(("target", "cause"), [(".", "not empty"), ("notes", "is a file")])
def test_nothing_is_overwritten(tmp_path, target, cause):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ox.InputError, match=f"{cause}. Name a new or empty folder"):
        export(root(), tmp_path / target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("target", [".", "new/deep"])
@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "No space left"), ox.InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_nothing(tmp_path, monkeypatch, target, failure, raised):
    def fail(*arguments, **options):
        raise failure

    monkeypatch.setattr(Path, "write_text", fail)
    with pytest.raises(raised):
        export(root(), tmp_path / target)
    assert list(tmp_path.iterdir()) == []


def test_bad_arguments(report):
    with pytest.raises(ox.InputError, match="no value for 'one'"):
        export(root(weights={}), report)
    with pytest.raises(ox.InputError, match="a path, not NoneType"):
        export(root(), None)
