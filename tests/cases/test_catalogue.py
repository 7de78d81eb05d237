import numpy as np
import pytest

import onnxscope as ox
from onnxscope.cases import generated


def test_a_node_case_holds_numpy_values():
    case = ox.get_test_case("test_abs")
    (((x,), (y,)),) = case.data_sets
    assert [node.op_type for node in case.model.graph.node] == ["Abs"]
    assert (case.rtol, case.atol) == (1e-3, 1e-7)
    np.testing.assert_array_equal(np.abs(x), y, strict=True)


def test_narrow_types_sequences_and_strings_survive_the_cache():
    def first_output(name):
        return ox.get_test_case(name).data_sets[0][1][0]

    assert first_output("test_cast_FLOAT_to_INT4").dtype.name == "int4"
    assert [type(item) for item in first_output("test_identity_sequence")] == [np.ndarray] * 2
    assert first_output("test_string_concat").tolist() == ["abc.com", "def.net"]


@pytest.mark.parametrize("name", ["test_shrink", "test_sequence_model1", "test_squeezenet"])
def test_simple_and_light_models(name):
    case = ox.get_test_case(name)
    case.check(ox.record(case))


def test_changing_a_case_changes_no_other():
    ox.get_test_case("test_abs").model.Clear()
    ox.get_test_case("test_abs").data_sets[0][0][0][...] = 0
    again = ox.get_test_case("test_abs")
    assert again.model.graph.node
    assert again.data_sets[0][0][0].any()


@pytest.mark.parametrize("name", ["test_abss", "Abs", "test_abs_cpu"])
def test_a_miss_suggests_near_names(name):
    with pytest.raises(ox.InputError, match=f"no test case '{name}'. Did you mean 'test_abs'"):
        ox.get_test_case(name)


def test_listing():
    assert ox.list_test_cases("test_sqrt*") == ["test_sqrt", "test_sqrt_example"]


@pytest.fixture
def reopened(tmp_path, monkeypatch):
    """Return a function that opens the catalogue as a new process would, and counts generations."""
    generations, data = [], generated._cache_file()
    generated.node_cases()
    data = data.read_bytes() if data.exists() else generated._generate()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(generated, "_generate", lambda: generations.append(1) or data)
    return lambda: ("test_abs" in generated.node_cases.__wrapped__().names, len(generations))


def test_the_cache_is_used_and_remade_when_damaged(reopened, tmp_path):
    assert reopened() == reopened() == (True, 1)
    (file,) = (tmp_path / "onnxscope").iterdir()
    whole = file.read_bytes()
    for generations, damaged in enumerate((b"", whole[:-99], whole[:99] + b"?" * 99 + whole[198:])):
        file.write_bytes(damaged)
        assert reopened() == (True, generations + 2)


def test_a_cache_that_cannot_be_written_is_done_without(reopened, tmp_path):
    (tmp_path / "onnxscope").write_text("A file is in the way.")
    assert reopened() == (True, 1)


def test_generating_leaves_the_users_random_numbers_alone(monkeypatch):
    def reseeding(kind):
        np.random.seed(0)
        return []

    monkeypatch.setattr("onnx.backend.test.loader.load_model_tests", reseeding)
    np.random.seed(7)
    generated._generate()
    assert np.random.random() == np.random.RandomState(7).random_sample()
