import inspect
import json
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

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
        ("y = Gelu(x)", 17, "defines no operator Gelu at opset 17; it came with opset 20"),
        ("y = Softmx(x)", 20, "but there is Softmax"),
        ("y = my.Op(x)", 20, r"imports no opset for the operator my\.Op"),
        ('y = Softmax<axis = "last">(x)', 20, "'axis' must be INT, not 'last'"),
        ("y = Transpose<perm = 0>(x)", 20, "'perm' must be INTS, not 0"),
        ("y = Add(x)", 20, "cannot take 1 inputs"),
        ("y = Concat(x)", 20, "lacks the attribute 'axis'"),
        ("y = Relu<slope = 1>(x)", 20, "no attribute 'slope'"),
        ("y = If(x)", 20, "lacks the attribute 'else_branch', 'then_branch'"),
    ],
)
def test_what_cannot_run_is_refused_at_once(node, opset, cause):
    with pytest.raises(ox.ModelError, match=f"node culprit .*{cause}"):
        ox.Evaluator(parse(f"g (float[1] x) => (float[1] y) {{ [culprit] {node} }}", opset))


@pytest.mark.parametrize("function", [ox.Evaluator, ox.record, ox.debug])
def test_an_unknown_opset_is_refused_at_once(function):
    with pytest.raises(ox.ModelError, match=r"imports opset 999, .* Upgrade onnx"):
        function(parse("g (float x) => (float y) { y = Neg(x) }", 999))


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({"hooks": print}, [None, X], "hooks is a list of functions"),
        ({"hooks": [1]}, [None, X], "but holds 1"),
        ({"opsets": 17}, [None, X], "opsets maps domains to versions"),
        ({"functions": [chain().graph.node[0]]}, [None, X], "functions takes FunctionProtos"),
        ({}, ["y", X], r"Did you mean \['y'\]"),
        ({}, [None, X, True], "attributes is a mapping"),
        ({}, [None, X, {"alpha": 1}], "no attribute 'alpha'"),
    ],
)
def test_a_bad_argument_is_named(options, arguments, cause):
    with pytest.raises(ox.InputError, match=cause):
        ox.Evaluator(chain(), **options).run(*arguments)


def test_what_cannot_run_is_found_in_a_branch_too():
    model = parse("""g (bool c) => (y) { y = If(c) <then_branch = t () => (c) {},
        else_branch = e () => (s) { [inner] s = Frobnicate(c) }> }""")
    with pytest.raises(ox.ModelError, match="node inner"):
        ox.Evaluator(model)


def test_it_takes_the_arguments_of_the_reference_evaluator():
    for ours, theirs in (
        (ox.Evaluator, ReferenceEvaluator),
        (ox.Evaluator.run, ReferenceEvaluator.run),
    ):
        names = [name for name in inspect.signature(theirs).parameters if name[0] != "_"]
        assert list(inspect.signature(ours).parameters)[: len(names)] == names
    ours, theirs = ox.Evaluator(chain()), ReferenceEvaluator(chain())
    for name in ("input_names", "output_names", "input_types", "output_types", "opsets"):
        assert getattr(ours, name) == getattr(theirs, name)


AFFINE = onnx.parser.parse_function("""<domain: "my", opset_import: ["": 20]>
    affine <bias, to, slope: float = 0.5> (x) => (y) {
        b = Constant<value: tensor = @bias>()
        a = LeakyRelu<alpha: float = @slope>(x)
        sum = Add(a, b)
        y = Cast<to: int = @to>(sum) }""")


def test_attributes_feed_a_function():
    evaluator, x = ox.Evaluator(AFFINE), {"x": floats(-8)}
    for attributes, y in (
        ({"bias": floats(1)}, -3),
        ({"bias": numpy_helper.from_array(floats(2))}, -2),
        ({"bias": floats(1), "slope": np.float32(0.25)}, -1),
        ({"bias": floats(1), "slope": helper.make_attribute("any", 2.0)}, -15),
    ):
        (result,) = evaluator.run(None, x, {"to": onnx.TensorProto.INT8, **attributes})
        assert (result.dtype, result) == (np.int8, y)
    with pytest.raises(ox.ModelError, match="lacks the attribute 'to'"):
        evaluator.run(None, x, {"bias": floats(1)})
    with pytest.raises(ox.InputError, match="no attribute 'slop'"):
        evaluator.run(None, x, {"slop": 1.0})
    with pytest.raises(ox.InputError, match="cannot be the attribute 'slope'"):
        evaluator.run(None, x, {"slope": object()})


@pytest.mark.parametrize("wrap", [lambda f: f, ox.Evaluator, ReferenceEvaluator])
def test_functions_complete_a_bare_graph(wrap):
    graph = onnx.parser.parse_graph(
        "g (float[1] x) => (y) { y = my.affine<to = 1, bias = float[1] {1}>(x) }"
    )
    evaluator = ox.Evaluator(graph, {"": 20, "my": 1}, [wrap(AFFINE)])
    assert evaluator.run(None, {"x": floats(-8)})[0] == -3


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ("float[3] a", r"it is f32\[2\], but the model declares f32\[3\]"),
        ("double[2] a", "but the model declares f64"),
        ("float[N] a", "'N' is 1 in 'x' but 2 in 'a'"),
    ],
)
def test_annotations_are_checked_on_request(annotation, cause):
    nodes = "[twice] a = Concat<axis = 0>(x, x)  y = Neg(a)"
    model = parse(f"g (float[N] x) => (float[M] y) <{annotation}> {{ {nodes} }}")
    evaluator = ox.Evaluator(model, check_shape_annotations=True)
    with pytest.raises(ox.ModelError, match=f"'a' of node twice .*{cause}"):
        evaluator.run(None, [[1]])
    assert evaluator.run(None, [[1]], check_shape_annotations=False)[0].tolist() == [-1, -1]


def test_an_unknown_opset_of_a_function_or_of_another_domain():
    calling = parse(
        """g (float x) => (float y) { y = my.f(x) }
        <domain: "my", opset_import: ["": 99]> f (v) => (w) { w = Abs(v) }""",
        domains=', "my": 1',
    )
    ml = parse("g (float x) => (y) { y = ai.onnx.ml.Binarizer(x) }", domains=', "ai.onnx.ml": 99')
    for model in (calling, ml):
        with pytest.raises(ox.ModelError, match=r"its opset is 99, .* Upgrade onnx"):
            ox.Evaluator(model)
