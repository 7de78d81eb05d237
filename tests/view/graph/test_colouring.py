import dataclasses

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.recorded import journal_of
from tests.support.models import chain, floats, looping, parse
from tests.view.graph.support import GraphViewer


def scoped():
    """Large enough for its groups to start closed. `b/1` takes the root of `a/9`."""
    names = [f"{scope}/{i}" for scope in "abcde" for i in range(10)]
    operators = {"b/1": "Sqrt(v{})", "c/0": "Concat<axis = 0>(v{0}, v{0})"}
    nodes = " ".join(
        f'["{name}"] v{i + 1} = {operators.get(name, "Identity(v{})").format(i)}'
        for i, name in enumerate(names)
    )
    return parse(f"g (float[N] v0) => (float[M] v50) {{ {nodes} }}")


def test_a_group_shows_where_nan_is_made_and_where_it_is_only_carried():
    viewer = GraphViewer(ox.record(scoped(), [floats(-1, np.inf)]))
    viewer.colour("NaN")
    assert viewer.boxes("shade-2") == ["Open a"]
    assert viewer.boxes("shade-5") == ["Open b"]
    assert viewer.boxes("shade-3") == ["Open c", "Open d", "Open e"]
    ((tooltip, figure),) = viewer.texts("box", "figure")["Open b"]
    assert (tooltip, figure) == ("NaN: the worst here is b/1", "makes NaN")


def test_memory_is_the_size_of_the_results():
    viewer = GraphViewer(ox.record(scoped(), [np.ones(1000, np.float32)]))
    viewer.colour("memory")
    assert [*viewer.figures().values()] == ["4 kB", "4 kB", "8 kB", "8 kB", "8 kB"]


def test_the_slowest_node_gets_the_darkest_shade():
    trace = ox.record(chain(), [floats(1)])
    steps = journal_of(trace).steps
    for index, seconds in enumerate([0.00001, 0.003, 0.1, 0.03]):
        steps[index] = dataclasses.replace(steps[index], seconds=seconds)
    viewer = GraphViewer(trace)
    viewer.colour("time")
    assert (viewer.boxes("shade-1"), viewer.boxes("shade-5")) == (["head/double"], ["tail/root"])
    assert viewer.screen["graph"]["tools"]["legend"]["swatches"][-1] == ["ox-shade-5", "≥ 50 ms"]


def test_local_error_marks_the_culprit_and_total_error_all_after_it():
    expected = {"a": floats(8), "b": floats(16), "c": floats(4), "y": floats(-4)}  # b should be 9.
    viewer = GraphViewer(ox.debug(chain(), [floats(4)], expected=expected))
    viewer.colour("local error")
    assert [*viewer.figures()] == ["head/shift"]
    viewer.colour("total error")
    assert [*viewer.figures()] == ["head/shift", "tail/root", "tail/negate"]


def test_a_body_that_is_not_running_shows_its_worst_iteration():
    viewer = GraphViewer(ox.record(looping(), [floats(1e38, 1), np.int64(3)]))
    viewer.colour("NaN")
    assert viewer.figures() == {"loop": "inf", "after": "inf"}
    viewer.send("body", [viewer.node("loop").id, 0])
    assert viewer.figures() == {"double": "inf", "keep": "inf"}


def test_a_node_that_ran_elsewhere_is_marked_also_on_its_group():
    trace = ox.record(scoped(), [floats(1)])
    steps = journal_of(trace).steps
    steps[11] = dataclasses.replace(steps[11], note="CuPy has no strings")
    viewer = GraphViewer(trace)
    assert viewer.texts("box", "elsewhere") == {"Open b": [["b/1: CuPy has no strings"]]}
    viewer.send("find", [viewer.node("b/1").id, None])
    assert viewer.texts("box", "elsewhere") == {"b/1": [["CuPy has no strings"]]}


@pytest.mark.parametrize(
    ("colouring", "reason"), [("time", "It needs a run."), ("mood", "The colourings are")]
)
def test_a_colouring_that_is_not_on_offer_says_why(colouring, reason):
    viewer = GraphViewer(chain())
    viewer.presenter.handle("colour", colouring)
    assert reason in viewer.screen["controls"]["message"]


@pytest.mark.parametrize("errors", [(1e-7, 0.01, 0.9), (1e-6, 1e-5, 1e-4), (0.01, 0.03, 0.09)])
def test_the_shades_of_errors_fit_the_run(errors):
    model = parse("g (double x) => (a, b, c) { [a] a = Abs(x) [b] b = Abs(x) [c] c = Abs(x) }")
    expected = {name: np.float64(1 / (1 - e)) for name, e in zip("abc", errors, strict=True)}
    viewer = GraphViewer(ox.debug(model, [1], expected=expected))
    viewer.colour("total error")
    shades = {name: shade for shade in range(1, 6) for name in viewer.boxes(f"shade-{shade}")}
    assert shades["a"] < shades["b"] < shades["c"] == 5
