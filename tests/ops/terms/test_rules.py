"""Every rule, on ONNX's own cases for its operator and on some that those leave out."""

import random
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from onnx import helper

import onnxscope as ox
from onnxscope.ops.registry import KERNELS, MICROSOFT, RULES
from onnxscope.ops.terms.query import number_at, tensors_in, with_tensors
from onnxscope.values import is_float
from tests.support.models import normal, parse, single
from tests.support.node_cases import cases_by_operator, draws_at_random

CASES_TRIED, ELEMENTS_TRIED = 12, 3


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(sum(shape)).integers(1, 100, shape).astype(dtype)


def theirs(op_type, inputs, **options):
    return single(op_type, inputs, domain=MICROSOFT, opset=1, **options)


def on_a_sequence(node, **feeds):
    declared = "".join(f", {'int64' if name == 'at' else 'float[2]'} {name}" for name in feeds)
    model = parse(f"g (seq(float[N]) s{declared}) => (y) {{ y = {node} }}")
    return model, {"s": [normal(2, seed=n) for n in range(3)], **feeds}


def own_cases():
    x, image, row = normal(2, 3, 4), normal(2, 4, 5, 6), normal(4, seed=1)
    yield single(
        "Conv",
        [image, normal(6, 2, 3, 2), normal(6)],
        group=2,
        dilations=[2, 1],
        pads=[3, 1, 2, 2],
        strides=[1, 2],
    )
    yield single(
        "ConvTranspose",
        [image, normal(4, 3, 3, 4), normal(6)],
        group=2,
        dilations=[2, 3],
        pads=[1, 0, 2, 1],
        strides=[3, 2],
    )
    yield single("MatMul", [row, normal(2, 4, 3)])
    yield single("MatMul", [normal(2, 1, 3, 4), normal(5, 4, 2)])
    yield single("Einsum", [x, normal(4, 5, 3)], equation="bij,jki->kb")
    yield single("MatMulInteger", [codes(3, 4), codes(4, 5), codes(3), codes(5)])
    yield single("Softmax", [x], opset=11, axis=1)
    yield single("Pad", [x], opset=10, pads=[1, 0, 2, 0, 1, 0], value=2.0)
    yield single("Add", [x, row], opset=6, broadcast=1)
    yield single(
        "GroupNormalization", [image, normal(2), normal(2, seed=1)], opset=18, num_groups=2
    )
    yield single("SimplifiedLayerNormalization", [x, row])
    yield single(
        "Scatter", [x, codes(2, 1, 4, dtype=np.int64) % 3, normal(2, 1, 4)], opset=10, axis=1
    )
    yield single("SequenceConstruct", [x, row])
    yield single("Optional", [x])
    yield on_a_sequence("SequenceAt(s, at)", at=np.array(-2))
    yield on_a_sequence("SequenceErase(s, at)", at=np.array(1))
    yield on_a_sequence("SequenceErase(s)")
    yield on_a_sequence("SequenceInsert(s, v, at)", v=normal(2, seed=5), at=np.array(-1))
    yield on_a_sequence("ConcatFromSequence<axis = 1, new_axis = 1>(s)")
    yield theirs("FusedMatMul", [normal(2, 4, 3), normal(5, 4)], transA=1, transB=1, alpha=0.5)
    yield theirs(
        "SkipLayerNormalization", [x, normal(3, 4, seed=2), row, row + 1, row - 1], outputs=4
    )
    yield theirs("SkipSimplifiedLayerNormalization", [x, x[::-1], row, row - 1], outputs=4)
    yield from (theirs(name, [x]) for name in ("Gelu", "QuickGelu"))
    yield from (theirs(name, [x, row]) for name in ("FastGelu", "BiasGelu"))


@cache
def cases():
    found = defaultdict(list)
    for operator, each in cases_by_operator().items():
        alone = [c for c in each if len(c.model.graph.node) == 1 and not draws_at_random(c.name)]
        for case in random.Random(operator).sample(alone, min(len(alone), CASES_TRIED)):
            names = (value.name for value in case.model.graph.input)
            given = case.data_sets[0][0]
            feeds = given if isinstance(given, dict) else dict(zip(names, given, strict=False))
            found[case.model.graph.node[0].domain, operator].append((case.model, feeds))
    for model, feeds in own_cases():
        found[model.graph.node[0].domain, model.graph.node[0].op_type].append((model, feeds))
    return found


def settings_of(node):
    """Return the names of the inputs that are shapes, axes and the like."""
    kernels = KERNELS[node.domain, node.op_type]
    places = {place for kernel in kernels for place in kernel.numbers}
    return {name for place, name in enumerate(node.input) if place in places}


def changed_outside(value, kept, spoil):
    def changed(item, x):
        new = np.array(spoil(x) if is_float(x.dtype) else np.roll(x, 1), x.dtype)
        for index in kept:
            if index[: len(item)] == item:
                new[index[len(item) :]] = x[index[len(item) :]]
        return new

    return with_tensors(value, (changed(*each) for each in tensors_in(value)))


def some_elements(trace, rng):
    for name, value in trace.outputs.items():
        tensors = [(item, x) for item, x in tensors_in(value) if x.size]
        for item, x in rng.choices(tensors, k=ELEMENTS_TRIED) if tensors else ():
            yield trace.why(name, (*item, *map(rng.randrange, x.shape)))


@pytest.mark.parametrize("operator", RULES, ids=lambda operator: ".".join(filter(None, operator)))
@np.errstate(all="ignore")
def test_nothing_outside_the_terms_matters_and_those_of_a_sum_add_up(operator):
    exact = 0
    for model, feeds in cases()[operator]:
        trace, evaluator = ox.record(model, feeds), ox.Evaluator(model)
        (node,) = model.graph.node
        for element in some_elements(trace, random.Random(0)):
            terms = list(element.terms)
            for term in terms:
                np.testing.assert_equal(term.number, number_at(trace[term.name], term.index))
            if element.approximate:
                continue
            exact += 1
            for spoil in (lambda x: x.astype(float) * 1.5 + 3, lambda x: np.full(x.shape, np.nan)):
                others = {
                    name: changed_outside(
                        trace[name], [t.index for t in terms if t.name == name], spoil
                    )
                    for name in feeds.keys() - settings_of(node)
                }
                (result,) = evaluator.run([element.name], feeds | others)
                np.testing.assert_equal(number_at(result, element.index), element.number)
            if amounts := [
                t.amount / (2 if t.factor else 1) for t in terms if t.amount is not None
            ]:
                dtype = trace[element.name].dtype
                slack = 0 if not is_float(dtype) else 1e-5 if dtype.itemsize > 2 else 2e-2
                total = sum(amounts) if slack else np.array(round(sum(amounts))).astype(dtype)
                assert abs(float(total) - element.number) <= slack * sum(map(abs, amounts))
            elif terms and terms[0].role in ("moved", "chosen") and is_a_mover(node, element):
                np.testing.assert_equal(terms[0].number, element.number)
    assert exact


def is_a_mover(node, element):
    """Whether that result has the very numbers of an operand, and not their places or a cast."""
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    gives_places = node.op_type in ("MaxPool", "TopK") and element.name != node.output[0]
    is_other = "Cast" in node.op_type or node.op_type.startswith("Arg") or "ratio" in node.input
    return not (gives_places or is_other or attributes.keys() & {"min", "max"})
