"""OpenVINO keeps integers in 32 bits, and so clamps the ends of int64."""

import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits, verdicts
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


def test_the_cast_of_an_infinity_is_not_blamed_on_its_reader():
    model = parse("""g (float[1, 2] x) => (int64[1, 2] y) <int64 n = {16}> {
        cast = Cast<to = 7>(x)  y = Add(cast, n) }""")
    ours = ox.record(model, [[[-np.inf, 1]]])
    clamped = np.clip(ours["cast"], -(2**31), 2**31 - 1)
    assert culprits(ours, {"cast": clamped, "y": clamped + 16}) == ["cast"]
