import json
import warnings

import numpy as np
import onnx
import pytest

import onnxscope as ox
from tests.support.models import chain, failing, floats, parse

RIGHT = {"x": floats(4, 12), "b": floats(9, 25), "y": floats(-3, -5)}
WRONG = RIGHT | {"b": floats(9, 36), "y": floats(-3, -6)}


def blamed(comparison):
    return [culprit.node.name for culprit in comparison.culprits]


@pytest.fixture(params=["path", "str", "proto", "bytes", "no suffix"])
def model(request, tmp_path):
    path = tmp_path / ("model" if request.param == "no suffix" else "model.onnx")
    path.write_bytes(content := chain().SerializeToString())
    return {"str": str(path), "proto": chain(), "bytes": content}.get(request.param, path)


def test_a_model_runs_on_the_inputs_of_saved_values(model, tmp_path):
    np.savez(tmp_path / "wrong.npz", **WRONG)
    assert (ox.compare(model, RIGHT).ok, ox.compare(RIGHT, model).ok) == (True, True)
    (first,) = ox.compare(model, tmp_path / "wrong.npz").culprits
    (second,) = ox.compare(tmp_path / "wrong.npz", model).culprits
    assert first.node.name == second.node.name == "head/shift"
    assert "gives 25 where 36 is expected" in first.explanation
    assert "gives 36 where 25 is expected" in second.explanation


def test_a_model_runs_on_the_inputs_of_a_trace(model):
    trace = ox.record(chain(), [[4, 12]], overrides={"b": WRONG["b"]})
    for comparison in (ox.compare(model, trace), ox.compare(trace, model)):
        assert blamed(comparison) == ["head/shift"]
        assert "Inputs that differ" not in str(comparison)


def test_two_models_run_on_the_same_generated_inputs():
    text = "m (float[8] x) => (float[8] y) {{ [first] a = Tanh(x) [second] y = {}(a) }}"
    comparison = ox.compare(parse(text.format("Neg")), parse(text.format("Abs")))
    assert blamed(comparison) == ["second"]
    assert "Inputs that differ" not in str(comparison)


def test_names_also_say_which_input_is_which():
    text = "m (float[2] {0}) => (float[2] y) {{ y = Neg({0}) }}"
    ours, theirs, names = parse(text.format("x")), parse(text.format("u")), {"u": "x"}
    for sides in (
        (ours, {"u": floats(1, 2), "y": floats(-1, -2)}),
        (ours, theirs),
        (ours, ox.record(theirs, [[1, 2]])),
        (ox.record(ours, [[1, 2]]), theirs),
        (ox.record(theirs, [[1, 2]], keep=["y"]), ours),
    ):
        assert ox.compare(*sides, names=names).ok


def test_a_model_that_fails_is_reported_and_not_warned_of():
    with warnings.catch_warnings(action="ignore"):
        trace = ox.record(failing())
    with warnings.catch_warnings(action="error"):
        comparison = ox.compare(failing(), trace)
    assert not comparison.ok
    assert "The actual run has not reached its end." in str(comparison)


@pytest.mark.parametrize(
    ("sides", "error", "cause"),
    [
        ((chain(), {"y": floats(1)}), ox.InputError, r"Missing input 'x'.*record\(model, inputs\)"),
        ((chain(), floats(1)), ox.InputError, "is compared with a Capture, .* not ndarray"),
        ((None, chain()), ox.InputError, "not NoneType"),
        ((chain(), "absent.npz"), ox.InputError, "No such file or directory.$"),
        (("absent.onnx", RIGHT), ox.ModelError, "Cannot read the model 'absent.onnx'"),
        (("model.onx", RIGHT), ox.InputError, "neither 'model.onx' nor dict is"),
        ((b"no model", RIGHT), ox.ModelError, "not an ONNX model"),
    ],
)
def test_bad_sides(sides, error, cause):
    with pytest.raises(error, match=cause):
        ox.compare(*sides)


def test_assert_close_takes_a_model():
    ox.assert_close(chain(), RIGHT)
    with pytest.raises(AssertionError, match=r"^Culprit: .*head/shift"):
        ox.assert_close(chain(), WRONG)


def test_an_export_is_compared_with_a_capture_in_any_form(frozen, tmp_path):
    capture = ox.capture(frozen.module, frozen.loud)
    capture.save(path := tmp_path / "loud.onnxcapture")
    for sides in (
        (frozen.model, capture),
        (capture, onnx.load(frozen.model)),
        (frozen.model.read_bytes(), path),
        (ox.record(frozen.model, capture), str(path)),
    ):
        (culprit,) = ox.compare(*sides).culprits
        assert (culprit.other_name, culprit.pytorch.source) == ("block", frozen.line)


def test_assert_close_fails_with_the_line(frozen):
    ox.assert_close(frozen.model, ox.capture(frozen.module, frozen.quiet))
    with pytest.raises(AssertionError, match="PyTorch ran a line that the graph lacks") as raised:
        ox.assert_close(frozen.model, ox.capture(frozen.module, frozen.loud))
    assert f"  In PyTorch, in block:\n    {frozen.line}\n" in str(raised.value)


def test_the_tables_have_the_module_the_line_and_the_kind(frozen):
    comparison = ox.compare(frozen.model, ox.capture(frozen.module, frozen.loud))
    (row,) = json.loads(comparison.to_json())["culprits"]
    found = row["pytorch"]
    assert (found["module"], found["lines"][0], found["kind"]) == ("block", frozen.line, "missing")
    table = comparison.to_dataframe().set_index("node")
    assert [*table.other_name] == ["block.up", "block"]
    assert table.pytorch[row["node"]]["lines"][0] == frozen.line


def test_a_capture_gives_a_run_its_inputs(frozen, tmp_path):
    capture = ox.capture(frozen.module, frozen.quiet)
    capture.save(path := tmp_path / "quiet.onnxcapture")
    for inputs in (capture, path):
        trace = ox.record(frozen.model, inputs)
        np.testing.assert_array_equal(trace["x"], frozen.quiet.numpy())


def test_an_input_in_doubt_gets_advice_that_the_call_takes(traced, frozen):
    model = parse(
        "m (float[6, 8] x) => (float[6, 8] y) <float k = {1}> {t = Tanh(x) y = Sub(t, k)}"
    )
    capture = ox.capture(traced.Second().eval(), frozen.loud, frozen.quiet)
    with pytest.raises(ox.InputError, match=r"names=\{'\w+': 'x'\}"):
        ox.compare(model, capture)
    assert ox.compare(model, capture, names={"used": "x"}).ok
    with pytest.raises(ox.InputError, match=r"Here, give the inputs by .* Capture\.inputs"):
        ox.record(model, capture)


def test_a_module_or_a_capture_in_the_wrong_place(frozen):
    with pytest.raises(ox.InputError, match="capture a call of it"):
        ox.compare(frozen.model, frozen.module)
    with pytest.raises(ox.InputError, match="capture a call of it"):
        ox.debug(frozen.model, expected=frozen.module)
    capture = ox.capture(frozen.module, frozen.quiet)
    with pytest.raises(ox.InputError, match="neither Capture nor Capture"):
        ox.compare(capture, capture)
    for function in (ox.show, ox.debug):
        with pytest.raises(ox.InputError, match="A capture has no graph"):
            function(capture)
