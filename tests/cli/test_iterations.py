"""Polygraphy's files of several iterations, in `compare` and in the command."""

import json
from pathlib import Path

import pytest

import onnxscope as ox
from tests.support.models import chain, floats
from tests.trace.saved.support import encoded, written

XS = [floats(4, 12 + n) for n in range(12)]


def values(names, wrong=None):
    """Return some values of each iteration. In the `wrong` one, "b" is off."""
    traces = (
        ox.record(chain(), [x], overrides={"b": floats(9, 99)} if n == wrong else None)
        for n, x in enumerate(XS)
    )
    return [{name: trace[name] for name in names} for trace in traces]


def results(iterations):
    held = [{"outputs": encoded(**x), "polygraphy_class": "IterationResult"} for x in iterations]
    return json.dumps({"lst": [["runner", held]], "polygraphy_class": "RunResults"}).encode()


@pytest.fixture(autouse=True)
def _saved(files):
    Path("inputs.json").write_text(json.dumps([encoded(x=x) for x in XS]))
    Path("right.json").write_bytes(results(values("abcy")))
    Path("wrong.json").write_bytes(results(values("abcy", 10)))
    Path("whole.json").write_bytes(results(values("xabcy", 10)))
    for number, each in enumerate(values("abcy", 10)):
        written(Path(f"wrong/{number}.json"), results([each]))


def calls(xs=XS):
    session = ox.Session(chain())
    for x in xs:
        session.run(None, {"x": x})
    return session.calls


def blamed(comparison):
    return comparison.ok, [(finding.call, finding.value) for finding in comparison.culprits]


@pytest.mark.parametrize("path", ["wrong.json", "wrong"])
def test_a_fault_in_a_later_iteration_is_found_there(path, command):
    assert blamed(ox.compare(calls(), path)) == (False, [(10, "b")])
    assert blamed(ox.compare(path, calls())) == (False, [(10, "b")])
    status, printed, errors = command(f"compare model.onnx --inputs inputs.json {path} --json")
    assert (status, json.loads(printed)["call"], errors) == (1, 10, "")


def test_agreement_is_of_every_iteration(command):
    assert "agree in 12 calls" in str(ox.compare(calls(), "right.json"))
    assert not ox.compare(calls(XS[:2]), "right.json").ok
    for other in ("right.json", "-d ort"):
        status, printed, _ = command(f"compare model.onnx -i inputs.json {other}")
        assert (status, "12 calls" in printed) == (0, True)


def test_a_model_runs_on_the_inputs_of_each(command):
    for other in ("whole.json", values("xabcy", 10)):
        assert blamed(ox.compare(chain(), other)) == (False, [(10, "b")])
    assert str(ox.compare(calls(), chain())).startswith("No culprit in 12 calls")
    assert command("compare model.onnx whole.json")[1].startswith("Call 10 ")
    with pytest.raises(ox.InputError, match=r"does not hold the inputs.* a Session's calls"):
        ox.compare(chain(), "wrong.json")


def test_one_run_does_not_agree_with_several(command):
    for use in (ox.compare, lambda trace, path: ox.debug(trace, expected=path)):
        with pytest.raises(ox.InputError, match=r"12 iterations.* compare\(session.calls, path\)"):
            use(ox.record(chain(), [XS[0]]), "wrong.json")
    status, _, errors = command("compare model.onnx wrong.json -i x.npz")
    assert (status, "12 iterations" in errors) == (2, True)


def test_values_of_one_run_go_with_one_call(command):
    assert ox.compare(calls(XS[:1]), "right.npz").ok
    with pytest.raises(ox.InputError, match="Pick one call"):
        ox.compare(calls(), "right.npz")
    status, _, errors = command("compare model.onnx right.npz -i inputs.json")
    assert (status, "The first is used" in errors) == (0, True)


def test_two_files_are_compared_in_full(command):
    status, printed, _ = command("compare right.json wrong.json")
    assert (status, "b in call 10: " in printed) == (1, True)
    rows = json.loads(command("compare right.json wrong --json")[1])["differing"]
    assert {row["call"] for row in rows} == {10}
    assert command("compare right.json right.npz")[0] == 2
