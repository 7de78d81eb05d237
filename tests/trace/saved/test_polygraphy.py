import base64
import json
import pickle

import pytest

import onnxscope as ox
from tests.support.models import chain, floats
from tests.trace.saved.support import DATA, assert_typed, encoded, listed, read, written, zipped

OUTPUTS = {"c": [3, 5], "y": [-3, -5]}


def saved(folder, document):
    return written(folder / "saved.json", json.dumps(document).encode())


def results():
    return json.loads((DATA / "outputs.json").read_text())


def test_saved_inputs_and_outputs():
    comparison = ox.compare(ox.record(chain(), DATA / "inputs.json"), DATA / "outputs.json")
    assert {f.value for f in comparison.findings if f.verdict == "match"} == {"c", "y"}


def test_torch_tensors():
    values = read(DATA / "torch.json")
    assert values.pop("view").tolist() == [[2, 16], [4, 32]]
    assert values.pop("expanded").tolist() == [5] * 300
    assert_typed(values)


def test_a_tensor_whose_data_is_not_its_value_is_refused():
    with pytest.raises(ox.InputError, match="'x', it is no plain PyTorch tensor"):
        read(DATA / "conjugate.json")


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    archive = zipped({"a/data.pkl": pickle.dumps(Trap(), protocol=2), "a/data/0": ""})
    tensor = {"tensor": base64.b64encode(archive).decode(), "polygraphy_class": "Tensor"}
    with pytest.raises(ox.InputError, match="never loaded"):
        read(saved(tmp_path, [{"x": tensor}]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends(tmp_path, encoding):
    text = "\r\n " + (DATA / "outputs.json").read_text().replace("\n", "\r\n")
    assert listed(read(written(tmp_path / "OUT.TXT", text.encode(encoding)))) == OUTPUTS


def test_of_several_iterations_of_inputs_the_first_is_used_with_a_warning(tmp_path):
    path = saved(tmp_path, [encoded(x=floats(4, 12)), encoded(x=floats(0, 0))])
    with pytest.warns(UserWarning, match="2 iterations. The first"):
        assert ox.record(chain(), path)["y"].tolist() == OUTPUTS["y"]


@pytest.mark.parametrize(
    ("runs", "cause"),
    [([["ort", []], ["trt", []]], "several runners: 'ort', 'trt'"), ([], "no iteration")],
)
def test_there_has_to_be_one_runner(tmp_path, runs, cause):
    with pytest.raises(ox.InputError, match=cause):
        read(saved(tmp_path, {**results(), "lst": runs}))
