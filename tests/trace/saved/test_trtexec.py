import numpy as np
import pytest

import onnxscope as ox
from onnxscope.model.declared import TensorType
from tests.support.comparing import culprits
from tests.support.models import chain, floats, normal, parse
from tests.support.networks import convolutional, transformer
from tests.trace.saved.support import DATA, read, written

TEXT = (DATA / "trtexec.json").read_text()


def exported(path, values):
    """Write values as trtexec does. "%g" is a C++ stream's format for floats."""
    entries = []
    for name, value in values.items():
        spell = "{:g}".format if value.dtype.kind == "f" else "{:d}".format
        numbers = ", ".join(map(spell, value.ravel().tolist()))
        entries.append(
            f'{{ "name" : "{name}"\n  , "dimensions" : "{"x".join(map(str, value.shape))}"\n'
            f'  , "values" : [ {numbers} ]\n  }}\n'
        )
    return written(path / "out.json", f"[\n  {', '.join(entries)}]\n".encode())


def computed(trace):
    return {name: trace[name] for step in trace.steps for name in step.outputs}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_shapes_and_spellings(tmp_path, encoding):
    values = read(written(tmp_path / "out", TEXT.replace("\n", "\r\n").encode(encoding)))
    scores = floats(0.0435101, 1, -0.0, 1.5e-07, 1.23457e06, -2.5).reshape(1, 2, 3)
    assert (got := values["/head/Softmax_output_0"]).shape == scores.shape
    assert got.tobytes() == scores.tobytes()
    special = floats(np.nan, np.nan, np.inf, -np.inf, np.nan, 0.1)
    assert np.array_equal(values["info nan"], special, equal_nan=True)
    assert values["ids"].tolist() == [[2**53 + 1, -1], [0, 7]]
    assert (values["scalar"].shape, values["empty"].shape) == ((), (0, 3))


@pytest.mark.parametrize(
    ("numbers", "declared", "dtype", "expected"),
    [
        ("0, 1", bool, bool, [0, 1]),
        ("0, 2", bool, np.int64, [0, 2]),
        ("0, 300", np.uint8, np.int64, [0, 300]),
        ("0, 1.5", np.int32, np.float32, [0, 1.5]),
        ("0, 1", np.float32, np.float32, [0, 1]),
        ("0, 0.333252", np.float16, np.float16, [0, 1365 / 4096]),
        ("0, 0.333252", np.float32, np.float32, [0, 1365 / 4096]),
        ("0, 100000", np.float16, np.float32, [0, 100000]),
        ("0, 0.5", np.float64, np.float32, [0, 0.5]),
    ],
)
def test_the_declared_type_is_taken_unless_it_changes_a_number(
    tmp_path, numbers, declared, dtype, expected
):
    text = f'[{{"name": "y", "dimensions": "2", "values": [{numbers}]}}]'
    y = read(written(tmp_path / "o", text.encode()), y=TensorType(np.dtype(declared), None))["y"]
    assert (y.dtype, y.tolist()) == (dtype, expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1x2x3", "1x2x4", "6 numbers do not fill"),
        ("-1x2", "-1x3", "4 numbers do not fill"),
        ("-1x2", "-1x-1", "several sizes open"),
        ("1x2x3", "1,2,3", "not of the form"),
        ("-2.5", "null", "not a flat list of numbers"),
        ("-2.5 ]", "-2.5", "not valid JSON"),
        ('"scalar"', '"ids"', "'ids' twice"),
        ('"dimensions" : ""', '"timeMs" : 1', "an entry lacks"),
    ],
)
def test_the_error_names_the_cause(tmp_path, old, new, message):
    with pytest.raises(ox.InputError, match=rf"out\.json.*{message}"):
        read(written(tmp_path / "out.json", TEXT.replace(old, new).encode()))


def delicate():
    """Six digits of its inner values are too few to repeat its later nodes."""
    model = parse("""g (float[4, 500] x) => (gap, is_more, top, whole, steep, soft, total)
        <float far = {1000}, float near = {1000.5}, float rate = {20}> {
            a = Add(x, far)  gap = Sub(a, near)  is_more = Greater(a, near)  whole = Floor(a)
            t = Tanh(x)  b = Add(t, far)  top = ArgMax<axis = 1>(b)  soft = Softmax(a)
            c = Mul(t, rate)  steep = Exp(c)  total = ReduceSum(gap) }""")
    return model, [normal(4, 500)]


@pytest.mark.parametrize("stride", [1, 2, 100])
@pytest.mark.parametrize("network", [convolutional, transformer, delicate])
def test_six_digits_blame_no_node(tmp_path, network, stride):
    trace, theirs = ox.record(*network()), ox.record(*network(), device="ort")
    values = dict([*computed(theirs).items()][::stride]) | theirs.outputs
    comparison = ox.compare(trace, exported(tmp_path, values))
    assert comparison.ok, comparison
    assert "six digits" in str(comparison)
    assert "dtypes differ" not in str(comparison)


@pytest.mark.parametrize("name", ["projected", "keys", "weights", "joined", "hidden"])
def test_six_digits_hide_no_fault_of_a_five_thousandth(tmp_path, name):
    trace = ox.record(*transformer())
    faulty = ox.record(*transformer(), overrides={name: trace[name] * np.float32(1.0002)})
    assert culprits(trace, exported(tmp_path, computed(faulty))) == [name]


def test_an_integer_is_exact_however_large(tmp_path):
    trace = ox.record(parse("g (int64[1] x) => (y) { y = Neg(x) }"), [[10**12]])
    assert ox.compare(trace, exported(tmp_path, {"y": np.array([-(10**12)])})).ok
    assert culprits(trace, exported(tmp_path, {"y": np.array([1 - 10**12])})) == ["y"]


def test_an_engine_in_half_precision_is_recognised(tmp_path):
    half = ox.record(*convolutional(), precision="float16")
    trace, path = ox.record(*convolutional()), exported(tmp_path, computed(half))
    comparison = ox.compare(trace, path)
    assert (comparison.ok, comparison.culprits) == (False, [])
    assert "computes in float16" in str(comparison)
    assert ox.compare(trace, path, allow="float16").ok


def test_as_inputs_and_as_a_debuggers_expected_values(tmp_path):
    inputs = exported(tmp_path / "in", {"x": floats(4, 12)})
    expected = exported(tmp_path, {"a": floats(8, 24), "b": floats(9, 26)})
    (debugger := ox.debug(chain(), inputs, expected=expected)).resume()
    assert [finding.value for finding in debugger.comparison.culprits] == ["b"]
