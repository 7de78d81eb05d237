import json
import tracemalloc

import numpy as np
import pytest
from onnx import helper

import onnxscope as ox
from tests.support.models import chain, failing, floats, looping, normal, parse, single

X = {"x": floats(4, 12)}


def events(model, inputs, **options):
    evaluator = ox.Evaluator(model, events_enabled=True, **options)
    evaluator.run(None, inputs)
    return evaluator.events()


def names(events, action):
    return [event.name for event in events if event.action == action]


def test_outputs_and_intermediates_by_name():
    evaluator = ox.Evaluator(chain())
    assert (evaluator.input_names, evaluator.output_names) == (["x"], ["y"])
    assert [v.tolist() for v in evaluator.run(["y", "a"], X)] == [[-3, -5], [8, 24]]
    assert set(evaluator.run(None, X, intermediate=True)) == {"x", "two", "one", *"abcy"}
    with pytest.raises(ox.InputError, match=r"no value 'tow'\. Did you mean 'two'"):
        evaluator.run(["tow"], X)


def test_changing_a_result_changes_no_weight():
    evaluator = ox.Evaluator(chain())
    evaluator.run(["two"], X)[0][...] = 0
    assert evaluator.run(None, X)[0].tolist() == [-3, -5]


def test_one_node_gives_three_events():
    given, made, ran = events(*single("Relu", [normal(2, 3)]))
    assert (given.action, given.name, given.dtype, given.shape) == ("add", "x0", "float32", (2, 3))
    assert (made.action, made.name) == ("add", "y0")
    assert (ran.action, ran.node.name, ran.device) == ("run_node", "only", "cpu")
    assert ran.kernel.endswith("relu")
    assert ran.seconds > 0
    assert json.loads(json.dumps(made.as_dict())) == {
        "action": "add",
        "name": "y0",
        "dtype": "float32",
        "shape": [2, 3],
        "frames": [],
    }
    assert json.loads(json.dumps(ran.as_dict()))["op_type"] == "Relu"


def test_hooks_get_every_event_and_events_covers_the_latest_run():
    seen = []
    evaluator = ox.Evaluator(chain(), events_enabled=True, hooks=[seen.append])
    evaluator.run(None, X)
    evaluator.run(None, X)
    assert seen[len(seen) // 2 :] == evaluator.events()

    quiet = ox.Evaluator(chain(), hooks=[seen.append])
    quiet.run(None, X)
    assert quiet.events() == []
    assert len(seen) == 3 * len(evaluator.events())


def test_an_error_in_a_hook_is_not_blamed_on_a_node():
    def hook(event):
        if event.frames and event.node:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        ox.Evaluator(looping(), hooks=[hook]).run(None, [[1, 2], 1])


def test_only_intermediates_are_released():
    assert names(events(chain(), X), "remove") == ["a", "b", "c"]
    assert names(events(chain(), X, release_intermediates=False), "remove") == []


def test_a_value_lives_until_the_body_that_captures_it_has_run():
    model = parse("""g (bool c, float x) => (float y) {
        a = Abs(x)
        b = Neg(a)
        y = If(c) <then_branch = t () => (float r) { r = Add(a, b) },
                   else_branch = e () => (float s) { s = Identity(x) }> }""")
    assert [event.action for event in events(model, [True, 2.0])[-3:]] == [
        "run_node",
        "remove",
        "remove",
    ]


def test_releasing_frees_the_memory():
    steps = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(50))
    evaluator = ox.Evaluator(
        parse(f"g (float[N] v0) => (float[N] v50) {{ {steps} }}"), events_enabled=True
    )
    x = normal(1 << 18)
    tracemalloc.start()
    evaluator.run(None, [x])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6 * x.nbytes


def test_feeding_a_weight_replaces_it():
    assert names(events(chain(), X | {"one": np.float32(8)}), "replace") == ["one"]


def test_verbose_prints_each_dispatch(capsys):
    ox.Evaluator(chain(), None, None, 1).run(None, X)
    assert capsys.readouterr().out.splitlines()[2] == "run_node tail/root (Sqrt) on cpu"


def test_opsets_choose_the_version_of_a_bare_node():
    node, x = helper.make_node("Softmax", ["x"], ["y"], axis=0), {"x": np.zeros((2, 2), np.float32)}
    assert ox.Evaluator(node, {"": 11}).run(None, x)[0].max() == 0.25
    assert ox.Evaluator(node, {"": 13}).run(None, x)[0].max() == 0.5


def test_a_failure_names_the_node_and_its_operands():
    evaluator = ox.Evaluator(failing(), events_enabled=True)
    with pytest.raises(ox.NodeError) as caught:
        evaluator.run(None, [[1, 2, 3]])
    assert caught.value.node.name == "block/bad"
    for part in ("block/bad (Reshape)", "'a': f32[3]", "'shape': i64[2] = [2, 2]", "scope: block"):
        assert part in str(caught.value)
    assert "a" in names(evaluator.events(), "add")


@pytest.mark.parametrize(
    ("node", "opset", "cause"),
    [
        ("y = Frobnicate(x)", 20, "defines no operator Frobnicate at opset 20"),
        ("y = Gelu(x)", 17, "defines no operator Gelu at opset 17"),
        ("y = Det(x)", 20, "has no kernel for Det"),
        ("y = my.Op(x)", 20, r"imports no opset for the operator my\.Op"),
        ("y = Relu(x)", 999, "not 999"),
        ("y = Add(x)", 20, "cannot take 1 inputs"),
        ("y = Concat(x)", 20, "lacks the attribute 'axis'"),
        ("y = Relu<slope = 1>(x)", 20, "no attribute 'slope'"),
        ("y = Add<broadcast = 1>(x, x)", 6, "no kernel for Add at opset 6 with 'broadcast'"),
    ],
)
def test_what_cannot_run_is_refused_at_once(node, opset, cause):
    with pytest.raises(ox.ModelError, match=f"node culprit .*{cause}"):
        ox.Evaluator(parse(f"g (float[1] x) => (float[1] y) {{ [culprit] {node} }}", opset))
