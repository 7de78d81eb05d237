import numpy as np
import onnx
import pytest

import onnxscope as ox
from tests.support.models import floats


def run(body, x, value):
    function = onnx.parser.parse_function(
        f'<domain: "my", opset_import: ["": 20]> f (x) => (y) {{ y = {body} }}'
    )
    return ox.Evaluator(function).run(None, {"x": x}, {"a": value})[0].tolist()


@pytest.mark.parametrize(
    ("body", "value", "expected"),
    [
        ("Transpose<perm: ints = @a>(x)", np.array([1, 0]), [[-2], [4]]),
        ("LeakyRelu<alpha: float = @a>(x)", np.array(0.5, np.float32), [[-1, 4]]),
        ("Constant<value_floats: floats = @a>()", floats(1, 2), [1, 2]),
        ("Constant<value_string: string = @a>()", np.array("text"), "text"),
        ("Constant<value: tensor = @a>()", np.float32(3), 3),
    ],
)
def test_a_numpy_value_becomes_what_the_function_refers_to(body, value, expected):
    assert run(body, floats([-2, 4]), value) == expected


def test_none_leaves_an_attribute_out():
    assert run("Transpose<perm: ints = @a>(x)", floats([-2, 4]), None) == [[-2], [4]]


def test_an_attribute_that_only_a_body_refers_to():
    body = """If(x) <then_branch = t () => (p) { p = Constant<value_int: int = @a>() },
        else_branch = e () => (q) { q = Constant<value_int = 0>() }>"""
    assert run(body, np.array(True), 7) == 7
