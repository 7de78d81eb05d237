"""The registry against every version of every schema that the installed onnx has."""

import inspect

import onnx
import pytest

import onnxscope as ox
from onnxscope.ops import registry
from onnxscope.runtime.control import DRIVEN
from onnxscope.runtime.signature import SUPPLIED
from scripts import operator_table
from tests.support.models import normal, single


def gaps(schema):
    kernel = registry.find_kernel(schema.domain, schema.name, schema.since_version)
    if kernel is None:
        return ["no kernel"]
    lacking = sorted(schema.attributes.keys() - {*kernel.parameters, "consumed_inputs", "seed"})
    # Call it with the least and with the most that a node of this version can have.
    certain = [n for n, a in schema.attributes.items() if a.required or a.default_value.type]
    for inputs, names in ((schema.min_input, certain), (len(schema.inputs), schema.attributes)):
        keywords = {name: None for name in (*names, *SUPPLIED) if name in kernel.parameters}
        try:
            inspect.signature(kernel.function).bind("xp", *range(inputs), **keywords)
        except TypeError as error:
            lacking.append(str(error))
    return lacking


def test_every_version_of_every_operator_has_a_kernel_that_takes_all_it_can_be_given():
    schemas = [
        schema
        for schema in onnx.defs.get_all_schemas_with_history()
        if (schema.domain, schema.name) not in DRIVEN
        and schema.since_version <= registry.REVIEWED_OPSETS.get(schema.domain, 0)
    ]
    assert len(schemas) > 500
    assert {(s.name, s.since_version): gaps(s) for s in schemas if gaps(s)} == {
        # These schemas admit nodes that mean nothing.
        ("Reshape", 1): ["missing a required argument: 'shape'"],
        ("Split", 1): ["multiple values for argument 'split'"],
    }


def test_no_two_kernels_claim_one_version():
    claims = [
        (*key, kernel.since) for key, kernels in registry.KERNELS.items() for kernel in kernels
    ]
    assert len(claims) == len(set(claims))


def test_a_kernel_never_serves_a_version_that_it_was_not_checked_against(monkeypatch):
    monkeypatch.setitem(registry.REVIEWED_OPSETS, "", 12)
    assert ox.record(*single("Abs", [normal(3)])).steps[0].kernel == "onnxruntime"
    monkeypatch.setattr("onnxscope.runtime.sessions.ort_providers.ort_schemas", dict)
    with pytest.raises(ox.ModelError, match="no kernel for Abs at opset 20"):
        ox.Evaluator(single("Abs", [normal(3)])[0])


def test_the_manual_has_the_table_that_the_registry_gives():
    assert operator_table.table() in operator_table.PAGE.read_text("utf-8")
