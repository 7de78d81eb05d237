"""OpenVINO keeps integers in 32 bits, and so clamps the ends of int64."""

import pytest

import onnxscope as ox
from tests.support.comparing import verdicts
from tests.support.models import floats, parse


def both_orders(text, inputs):
    theirs, ours = (ox.record(parse(text), inputs, device=d) for d in ("openvino", "cpu"))
    assert verdicts(theirs, ours) == verdicts(ours, theirs)
    return verdicts(theirs, ours)


@pytest.mark.parametrize(("end", "step"), [(2**63 - 1, 1), (-(2**63), -1), (1 - 2**63, -1)])
def test_a_slice_without_an_end_agrees(end, step):
    text = f"""g (float[4] x) => (float[N] y)
        <int64[1] one = {{1}}, int64[1] zero = {{0}}, int64[1] step = {{{step}}}> {{
        end = Constant<value_int = {end}>() ends = Unsqueeze(end, zero)
        y = Slice(x, one, ends, zero, step) }}"""
    assert set(both_orders(text, [floats(1, 2, 3, 4)]).values()) == {"match"}


@pytest.mark.parametrize(("number", "culprit"), [(2**63 - 1, "y"), (2**40, "limit")])
def test_an_output_or_any_other_number_that_is_clamped_is_a_fault(number, culprit):
    text = f"""g (int64[1] x) => (int64[2] y) {{
        limit = Constant<value_ints = [{number}]>() y = Concat<axis = 0>(x, limit) }}"""
    assert both_orders(text, [[1]])[culprit] == "culprit"
