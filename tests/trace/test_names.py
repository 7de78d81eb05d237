"""A name alone reads or overrides a value inside the branch of an If that ran."""

import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import branching, looping, parse
from tests.trace.file.support import reopened

BOTH = [[-1, 4], True, True]
pytestmark = pytest.mark.filterwarnings("error")
devices = pytest.mark.parametrize("device", ["cpu", "ort"])


def twins():
    """Two Ifs, each with a value "t" in its then_branch, and with "late", as the main graph has."""
    choices = " ".join(
        f"""[{name}] {out} = If({condition}) <
            then_branch = yes () => (float t) {{ late = Abs({x}) t = Neg(late) }},
            else_branch = no () => (float e) {{ e = Identity({x}) }}>"""
        for name, out, condition, x in (("first", "m", "c", "x"), ("second", "n", "d", "m"))
    )
    return parse(f"g (float x, bool c, bool d) => (float late) {{ {choices} late = Add(n, n) }}")


@devices
def test_a_trace_has_the_values_of_the_branches_that_ran(device, tmp_path):
    recorded = ox.record(branching(), [[-1, 4], True, False], device=device)
    for trace in (recorded, reopened(recorded, tmp_path)):
        assert (trace["a"].tolist(), trace["shifted"].tolist(), trace["p"]) == ([2, 8], [-1, 5], 2)
        assert ("less" in trace, "more" in trace, trace.get("root")) == (True, False, None)
        assert list(trace) == ["three", "x", "c", "d", "start", "chosen", "y"]
    recorded.export(tmp_path / "values.npz")
    with np.load(tmp_path / "values.npz") as exported:
        assert ("shifted" in exported, "p" in exported) == (True, False)


def test_a_name_in_two_ifs_serves_if_one_of_them_has_it():
    assert ox.record(twins(), [3, False, True])["t"] == -3
    assert ox.record(twins(), [3, False, True], overrides={"t": 5})["late"] == 10


def test_the_main_graph_has_the_first_claim():
    trace = ox.record(twins(), [3, True, False], overrides={"late": 1})
    assert (trace["t"], trace["late"]) == (-3, 1)


REFUSED = [
    (branching(), BOTH, "root", r"else_branch of outer \(If\), and the run took the other"),
    (branching(), BOTH, "less", r"else_branch of inner \(If\), and the run took the other"),
    (branching(), [[1], False, True], "more", r"then_branch of outer \(If\), and the run took"),
    (branching(), BOTH, "shiftd", "no value 'shiftd'.* Did you mean 'shifted'"),
    (looping(), [[1, 2], 1], "w", r"inside loop \(Loop\), where it has a value for each iteration"),
    (twins(), [3, True, True], "t", r"ambiguous: the branches of first \(If\) and of second"),
]


@devices
@pytest.mark.parametrize(("model", "inputs", "name", "message"), REFUSED)
def test_a_name_that_is_not_enough_is_told_why(model, inputs, name, message, device):
    trace = ox.record(model, inputs, device=device)
    assert name not in trace
    with pytest.raises(KeyError, match=message):
        trace[name]
    with pytest.raises(ox.InputError, match=message):
        ox.record(model, inputs, device=device, overrides={name: 1})


@devices
def test_keep_chooses_inner_values_too(device):
    trace = ox.record(branching(), BOTH, device=device, keep=["a"], overrides={"more": [1, 2]})
    assert (trace["a"].tolist(), trace["y"].tolist()) == ([2, 8], [-1, -2])
    with pytest.raises(KeyError, match="'shifted' was not kept"):
        trace["shifted"]


def test_a_debugger_reads_a_branchs_value_from_when_it_is_made():
    debugger = ox.debug(branching(), BOTH)
    debugger.watch("shifted")
    debugger.break_at("after")
    debugger.resume()
    assert debugger.values["a"].tolist() == [2, 8]
    assert debugger.watches["shifted"].tolist() == [5, 11]
    with pytest.raises(ox.InputError, match="The branch that has 'a' has ended"):
        debugger.set_value("a", [0, 0])
    debugger.restart()
    with pytest.raises(KeyError, match="no value 'a' here yet"):
        debugger.values["a"]


@devices
@pytest.mark.parametrize(
    ("overrides", "y"),
    [
        ({"a": [1, 2]}, [-4, -5]),
        ({"shifted": [1, 2]}, [-1, -2]),
        ({"more": [1, 2]}, [-1, -2]),
        ({"o": [1, 2]}, [-1, -2]),
        ({"p": 10}, [-13, -43]),
        ({"start": [7, 8], "p": 10}, [-73, -83]),
        ({"c": False, "root": [1, 2]}, [-1, -2]),
    ],
)
def test_an_override_reaches_into_a_branch(overrides, y, device):
    trace = ox.record(branching(), BOTH, device=device, overrides=overrides)
    debugger = ox.debug(branching(), BOTH, device=device, overrides=overrides)
    debugger.resume()
    for each in (trace, debugger.trace):
        assert (each["y"].tolist(), each.notes) == (y, [])
        assert {name: each[name].tolist() for name in overrides} == overrides


@devices
@pytest.mark.parametrize("name", ["a", "shifted", "more", "o"])
def test_an_overridden_value_is_the_culprit(name, device, tmp_path):
    edited = ox.record(branching(), BOTH, device=device, overrides={name: [1, 2]})
    sound = ox.record(branching(), BOTH)
    for trace in (edited, reopened(edited, tmp_path)):
        assert culprits(trace, sound) == culprits(sound, trace) == [name]
    assert "replaced by the user" in str(ox.compare(edited, sound))


@devices
def test_an_override_outlasts_an_edit_and_a_debugger_says_when_it_missed(device):
    debugger = ox.debug(branching(), BOTH, device=device, overrides={"a": [1, 2]})
    debugger.goto(4)
    debugger.set_value("three", 10)
    debugger.resume()
    assert debugger.trace["y"].tolist() == [-11, -12]
    debugger.goto(1)
    debugger.set_value("c", False)
    debugger.resume()
    assert "An override has no single value to replace. 'a' is in the then" in repr(debugger)


def test_an_override_takes_the_precision_of_the_run():
    overrides = {"a": np.array([1, 2], np.float32)}
    y = ox.record(branching(), BOTH, precision="float16", overrides=overrides)["y"]
    assert (y.dtype, y.tolist()) == (np.float16, [-4, -5])
