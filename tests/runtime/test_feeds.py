import importlib.util

import numpy as np
import onnx
import pytest

import onnxscope as ox
from tests.support.models import chain, floats, parse
from tests.support.requirements import unavailable

MODEL = parse("""g (float[batch, 2] x, int64[batch] attention_mask) => (float[batch, 2] y) {
    y = Neg(x) }""")
X, MASK = np.ones((3, 2), np.float32), np.ones(3, np.int64)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"x": X}, r"Missing input 'attention_mask': i64\[batch\]"),
        ([X], "Missing input 'attention_mask'"),
        ([X, MASK, X], "Got 3 inputs"),
        ({"x": X, "attn_mask": MASK}, r"no input 'attn_mask'\. Did you mean 'attention_mask'"),
        ([X.astype(np.float64), MASK], "'x' has dtype float64, but the model needs float32"),
        ([X[0], MASK], r"'x' has the wrong shape: it is f32\[2\].* declares f32\[batch,2\]"),
        ([X.T, MASK], "'x' has the wrong shape"),
        ([X, [0.5, 1, 1]], "'attention_mask' has dtype float64"),
        ([[[1], [1, 2]], MASK], "'x' is not a rectangular array"),
        ([None, MASK], "'x' must be an array, not NoneType"),
        (["text", MASK], "'x' has dtype"),
        (X, "not ndarray"),
    ],
)
@pytest.mark.parametrize("function", [ox.record, ox.debug])
def test_a_bad_input_is_named(inputs, cause, function):
    with pytest.raises(ox.InputError, match=cause):
        function(MODEL, inputs)


@pytest.mark.parametrize("where", ["cpu", "ort"])
@pytest.mark.parametrize(
    ("declared", "inputs", "clash"),
    [
        ("float[n] x, float[n] past", [[1, -2], []], "2 in input 'x' but 0 in input 'past'"),
        ("float[n, n] x", [[[1, -2]]], "1 in input 'x' but 2 in input 'x'"),
    ],
)
def test_one_dimension_name_with_two_sizes_runs_with_a_note(declared, inputs, clash, where):
    model = parse(f"g ({declared}) => (y) {{ y = Relu(x) }}")
    trace, evaluator = ox.record(model, inputs, device=where), ox.Evaluator(model, device=where)
    assert trace["y"].ravel().tolist() == evaluator.run(None, inputs)[0].ravel().tolist() == [1, 0]
    note = f"The inputs give one name two sizes: the dimension 'n' is {clash}."
    assert trace.notes == evaluator.notes == [note]
    assert ox.compare(trace, ox.record(model, inputs, device="ort")).ok


def test_lists_take_the_declared_type():
    trace = ox.record(MODEL, [[[1, 2]], [1]])
    assert (trace["y"].dtype, trace["y"].tolist()) == (np.float32, [[-1, -2]])


def test_a_big_endian_array():
    assert ox.record(chain(), [np.array([4], ">f4")])["y"] == -3


def test_a_trace_and_its_caller_do_not_share_an_input():
    x = floats(4)
    trace = ox.record(chain(), [x])
    x[0] = 0
    assert trace["x"] == 4


def test_generated_inputs_are_seeded_and_announced():
    first, second = ox.record(MODEL), ox.record(MODEL)
    assert first["x"].shape == (1, 2)
    assert np.array_equal(first["x"], second["x"])
    assert first["attention_mask"].all()
    assert "generated" in repr(first)
    assert "generated" in repr(ox.debug(MODEL))
    assert "generated" not in repr(ox.record(MODEL, [X, MASK]))


CONTAINERS = parse("""g (seq(float[]) items, map(string, float) scores, optional(int64[2]) maybe)
    => (items, scores, maybe) {}""")


def test_sequences_maps_and_optionals_take_their_declared_types():
    inputs = {"items": ([1, 2], floats(3)), "scores": {"a": np.float64(1), np.str_("b"): 2}}
    items, scores, maybe = ox.Evaluator(CONTAINERS).run(None, inputs)
    assert [(item.dtype, item.tolist()) for item in items] == [("f4", [1, 2]), ("f4", [3])]
    assert repr(scores) == "{'a': 1.0, 'b': 2.0}"
    assert maybe is None
    assert ox.record(CONTAINERS, [[], {}, [1, 2]])["maybe"].dtype == np.int64


def test_a_map_of_doubles_keeps_its_type():
    node = 'y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a"]>(x)'
    model = parse(f"g (map(string, double) x) => (y) {{ {node} }}")
    assert ox.record(model, [{"a": 0.1}])["y"].tolist() == [[0.1]]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([X, {}], "'items' is a sequence of f32, so it must be a list, not ndarray"),
        ([[X, MASK], {}], "'items', item 1, has dtype int64"),
        ([[], [1]], "must be a dict, not list"),
        ([[], {1: 1.0}], "map from str to f32.*, but has the key 1"),
        ([[], {"a": "b"}], "'scores', key 'a', has dtype"),
        ([[], {}, [1]], "'maybe' has the wrong shape"),
    ],
)
def test_a_bad_container_is_named(inputs, cause):
    with pytest.raises(ox.InputError, match=cause):
        ox.record(CONTAINERS, inputs)


@pytest.mark.parametrize(
    "text",
    [["é"], np.array(["é"]), np.array(["é".encode()]), np.array(["é".encode()], object)],
    ids=repr,
)
def test_strings_in_any_form(text):
    model = parse("g (string[1] x) => (string[1] y) { y = StringConcat(x, x) }")
    assert ox.record(model, [text])["y"].tolist() == ["éé"]


@pytest.mark.pytorch
def test_pytorch_tensors():
    if not importlib.util.find_spec("torch"):
        unavailable("PyTorch is not installed")
    import torch

    assert ox.record(chain(), [torch.tensor([4.0], requires_grad=True)])["y"] == -3
    for name, dtype in (("bfloat16", torch.bfloat16), ("float8e4m3fn", torch.float8_e4m3fn)):
        x = ox.record(parse(f"g ({name}[1] x) => (x) {{}}"), [torch.tensor([1.5]).to(dtype)])["x"]
        assert (f"torch.{x.dtype}", float(x[0])) == (str(dtype), 1.5)
    with pytest.raises(ox.InputError, match="PyTorch tensor cannot be read"):
        ox.record(chain(), [torch.ones(1, device="meta")])


def test_cupy_tensors(cuda):
    import cupy

    for device in ("cpu", cuda):
        assert ox.record(chain(), [cupy.asarray(floats(4))], device=device)["y"] == -3


def test_an_input_that_cannot_fit_in_memory():
    with pytest.raises(ox.InputError, match="'x' does not fit in memory"):
        ox.record(chain(), [np.broadcast_to(np.float32(1), 1 << 45)])
    with pytest.raises(ox.InputError, match=r"'x', f32\[9000000,9000000\], does not fit"):
        ox.record(parse("g (float[9000000, 9000000] x) => (x) {}"))


def test_the_empty_name_of_an_omitted_input_may_be_fed():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    feeds = dict(zip(node.input, [floats(-3, 3), None, np.float32(1)], strict=True))
    assert ox.Evaluator(node).run(None, feeds)[0].tolist() == [-3, 1]
