import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import faulty_dump, ort_dump
from onnxscope import example
from tests.support.models import chain, looping, normal

X = {"x": np.abs(normal(50))}


def stored(folder, name):
    return onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / f"{name}.pb"))


def script_passes(folder):
    return subprocess.run([sys.executable, folder / "reproduce.py"], check=False).returncode == 0


def test_the_culprit_alone_with_its_real_input_and_the_expected_output(tmp_path):
    dump = faulty_dump(chain(), X, {"b": (1.1, 0)})
    (culprit,) = ox.compare(ox.record(chain(), X), dump).culprits
    folder = culprit.export(tmp_path / "report")
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [node.name for node in model.graph.node] == ["head/shift"]
    assert np.array_equal(stored(folder, "input_0"), dump["a"])
    assert np.array_equal(stored(folder, "output_0"), dump["b"])
    assert not script_passes(folder)
    data = folder / "test_data_set_0"
    assert len(ox.compare(ox.record(folder / "model.onnx", data), data).culprits) == 1


def test_a_region_of_a_faulty_runtime_expects_what_a_sound_one_gives(tmp_path):
    dump = faulty_dump(chain(), X, {"b": (1.1, 0)})
    (culprit,) = ox.compare({n: dump[n] for n in "ac"}, ox.record(chain(), X)).culprits
    folder = culprit.export(tmp_path)
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Add", "Sqrt"]
    np.testing.assert_allclose(stored(folder, "output_0"), ort_dump(chain(), X)["c"], rtol=1e-6)
    assert script_passes(folder)


def test_a_node_in_a_body(tmp_path):
    faulty = ox.record(looping(), [[1, 2], 1], new_ops={"Mul": np.add})
    (culprit,) = ox.compare(faulty, ox.record(looping(), [[1, 2], 1])).culprits
    assert stored(culprit.export(tmp_path), "output_0").tolist() == [2, 4]
    assert script_passes(tmp_path)


def test_an_unobserved_value_has_nothing_to_export(tmp_path):
    finding = ox.compare(ox.record(chain(), X), {"y": normal(50)}).findings[0]
    with pytest.raises(ox.InputError, match="Only one side holds 'a'"):
        finding.export(tmp_path)


def test_an_overflow_expects_the_value_that_does_not_fit(tmp_path):
    (culprit,) = ox.compare(ox.record(example.MODEL, example.INPUTS), example.EXPECTED).culprits
    assert 65504 < stored(culprit.export(tmp_path), "output_0").max() < np.inf
    assert not script_passes(tmp_path)
