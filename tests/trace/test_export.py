import json

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array

import onnxscope as ox
from tests.support.models import chain, failing, floats, hostile, looping, parse
from tests.support.networks import transformer
from tests.support.runtimes import session_for
from tests.trace.file.support import reopened, varied

pytestmark = pytest.mark.filterwarnings("ignore:Node")


def test_numpy_loads_every_tensor_but_the_weights(tmp_path):
    with pytest.warns(RuntimeWarning, match="cannot hold 'scores', 'pair', 'nothing'"):
        reopened(varied(), tmp_path).export(tmp_path / "values.npz")
    with np.load(tmp_path / "values.npz", allow_pickle=False) as values:
        assert list(values) == ["x", "trips", "word", "a", "end", "words", "narrow", "lowest"]
        assert (values["words"].tolist(), values["narrow"].tolist()) == (["é", "é"], [4, 12])


def test_any_name_survives_in_an_npz_file(tmp_path):
    model = hostile()
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "file"
    (trace := ox.record(model)).export(tmp_path / "values.npz")
    assert [f.verdict for f in ox.compare(trace, tmp_path / "values.npz").findings] == ["match"] * 4


@pytest.mark.parametrize("precision", [None, "float64"])
def test_onnx_runtime_passes_the_exported_test(precision, tmp_path):
    model, feeds = transformer()
    reopened(ox.record(model, feeds, precision=precision), tmp_path).export(tmp_path / "case")
    onnx.checker.check_model(path := tmp_path / "case/model.onnx", full_check=True)
    assert onnx.load(path).graph.input == model.graph.input
    files = sorted((tmp_path / "case/test_data_set_0").iterdir())
    assert [file.stem for file in files] == ["input_0", "input_1", "output_0"]
    *inputs, output = map(onnx.load_tensor, files)
    (result,) = session_for(path).run(None, {tensor.name: to_array(tensor) for tensor in inputs})
    np.testing.assert_allclose(result, to_array(output), atol=1e-5, strict=True)


def test_a_failed_run_exports_what_repeats_it(tmp_path):
    ox.record(failing(), [floats(1, 2, 3)]).export(tmp_path / "case")
    again = ox.record(tmp_path / "case/model.onnx", tmp_path / "case")
    assert (again.error.node.name, again["x"].tolist()) == ("block/bad", [1, 2, 3])


def test_an_input_that_has_a_default_is_exported_if_it_was_given(tmp_path):
    model = parse("g (float x, float k = {2}) => (float y) { y = Mul(x, k) }")
    for folder, inputs, y in (("a", {"x": 3}, 6), ("b", {"k": 5, "x": 3}, 15)):
        ox.record(model, inputs).export(tmp_path / folder)
        assert ox.record(tmp_path / folder / "model.onnx", tmp_path / folder)["y"] == y


def test_the_timeline_nests_a_bodys_steps_in_its_node(tmp_path):
    (trace := ox.record(looping(), [[1, 2], 2])).export(tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    before, loop, *inner, after = (event for event in events if event["ph"] == "X")
    assert [event["name"] for event in inner] == ["double", "keep"] * 2
    assert before["dur"] == pytest.approx(trace.steps[0].seconds * 1e6, abs=1)
    ends = [event["ts"] + event["dur"] for event in (before, *inner)]
    assert ends == [event["ts"] for event in (*inner, after)]
    assert (loop["ts"], loop["ts"] + loop["dur"]) == (ends[0], ends[-1])
    assert (inner[2]["args"]["iterations"], inner[2]["args"]["outputs"]) == ([1], {"w": "f32[2]"})


def test_what_is_there_is_not_exported_over(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ox.InputError, match="not empty"):
        ox.record(chain()).export(tmp_path)
    with pytest.raises(ox.InputError, match="save writes a trace file"):
        ox.record(chain()).export(tmp_path / "run.onnxtrace")
