"""An error about an attribute that holds an element type or a choice names that attribute."""

import copy

import onnx
import pytest
from onnx import TensorProto, helper

import onnxscope as ox
from tests.support.models import floats, single
from tests.support.node_cases import cases_by_operator

TYPES = {"dtype", "output_datatype", "output_dtype", "output_type", "to"}
TYPES |= {"precision", "softmax_precision", "stash_type"}
NUMBERED = {"aggregate_function", "center_point_box", "fmod", "layout", "post_transform"}
NUMBERED |= {"qk_matmul_output_mode", "storage_order"}
FREE_TEXT = {"default_string", "delimiter", "equation", "locale", "pattern", "value_string", "y"}


def wrong_value(name, attribute):
    if attribute.type == onnx.defs.OpSchema.AttrType.STRING:
        return None if name in FREE_TEXT else "bogus"
    return 99 if name in TYPES | NUMBERED else None


def error_with(case, name, value):
    """Return the reason why the case's node fails with this attribute, or None if it runs."""
    model = copy.deepcopy(case.model)
    attributes = model.graph.node[0].attribute
    others = [each for each in attributes if each.name != name]
    del attributes[:]
    attributes.extend([*others, helper.make_attribute(name, value)])
    try:
        ox.Evaluator(model).run(None, list(case.data_sets[0][0]))
    except ox.OnnxScopeError as error:
        return str(error).partition("): " if isinstance(error, ox.ModelError) else "failed: ")[2]
    return None


def test_each_such_attribute_of_onnxs_cases():
    reasons = {}
    for case in (case for cases in cases_by_operator().values() for case in cases):
        node, *others = case.model.graph.node
        opset = next(o.version for o in case.model.opset_import if o.domain == node.domain)
        if others:
            continue
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        for name, attribute in schema.attributes.items():
            value = wrong_value(name, attribute)
            if value and not reasons.get((node.op_type, name)):  # Some cases do not read it.
                reasons[node.op_type, name] = error_with(case, name, value)
    assert len(reasons) > 60
    assert {k: why for k, why in reasons.items() if k[1] not in (why or "").split("\n")[0]} == {}


X = floats([1, 2])


@pytest.mark.parametrize("code", [TensorProto.UNDEFINED, -1, TensorProto.STRING])
@pytest.mark.parametrize(
    ("op_type", "inputs", "name"),
    [
        ("LayerNormalization", [X, X[0]], "stash_type"),
        ("RandomNormalLike", [X], "dtype"),
        ("RandomUniformLike", [X], "dtype"),
        ("Bernoulli", [X / 2], "dtype"),
        ("Multinomial", [X], "dtype"),
        ("HannWindow", [4], "output_datatype"),
    ],
)
def test_a_type_that_is_undefined_or_holds_no_numbers(op_type, inputs, name, code):
    model, feeds = single(op_type, inputs, **{name: code})
    with pytest.raises(ox.NodeError, match=f"failed: {name}"):
        ox.Evaluator(model).run(None, feeds)
