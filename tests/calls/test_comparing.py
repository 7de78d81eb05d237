import json

import numpy as np
import onnx
import pytest

import onnxscope as ox
from benchmarks.small_decoder import decoder
from tests.support.models import parse

PROMPT = [3, 14, 15, 9]


def changed(model, name, change):
    (weight,) = (each for each in model.graph.initializer if each.name == name)
    array = onnx.numpy_helper.to_array(weight).copy()
    change(array)
    weight.CopyFrom(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize(
    "options", [{"device": "ort"}, {"precision": "float16"}, {"device": "ort", "keep": []}], ids=str
)
def test_sound_sides_agree_though_their_caches_differ_by_rounding(options):
    expected = ox.decode(decoder(), PROMPT, 12)
    comparison = ox.compare(ox.decode(decoder(), PROMPT, 12, follow=expected, **options), expected)
    assert comparison.ok, comparison
    assert {finding.call for finding in comparison.findings} == {*range(12)}
    assert "Inputs that differ" not in str(comparison)


def test_an_overflow_at_a_late_token_is_blamed_where_it_is_born():
    expected = ox.decode(decoder("overflow"), PROMPT, 12)
    actual = ox.decode(decoder("overflow"), PROMPT, 12, follow=expected, precision="float16")
    comparison = ox.compare(actual, expected)
    # Call 9 has position 12, and exp(12) is the first beyond 65504.
    assert [(each.call, each.node.name) for each in comparison.culprits] == [(9, "fault")]
    assert str(comparison).startswith("Call 9 goes wrong. Culprit: fault (Exp)")
    assert (comparison.first_other_token, comparison.is_near_tie) == (9, False)
    answer = [line for line in str(comparison).splitlines() if not line.startswith(" ")]
    assert answer[1] == "The actual logits are NaN in call 9, so it has no top token."
    assert json.loads(comparison.to_json())["culprits"][0]["call"] == 9


def test_calls_that_inherit_a_fault_through_the_cache_are_not_blamed():
    expected = ox.decode(decoder(), PROMPT, 10)
    other = changed(decoder(), "places", lambda x: x[6].fill(3))
    comparison = ox.compare(ox.decode(other, PROMPT, 10, follow=expected), expected)
    assert [(each.call, each.node.name) for each in comparison.culprits] == [(3, "place")]
    assert comparison.errors[2] == 0 < comparison.errors[9]
    assert "carries on into 6 calls with no culprit" in str(comparison)


def test_a_near_tie_is_no_fault():
    def add_twin(head):
        head[:, 49] = head[:, top] * np.float32(1.00001)

    top = ox.decode(decoder(), PROMPT, 1).tokens[0]
    model = changed(decoder(), "head", add_twin)
    expected = ox.decode(model, PROMPT, 4)
    followed = ox.compare(
        ox.decode(model, PROMPT, 4, follow=expected, precision="float16"), expected
    )
    assert (followed.ok, followed.first_other_token, followed.is_near_tie) == (True, 0, True)
    assert f"{top} where 49 is expected" in str(followed)
    apart = ox.compare(ox.decode(model, PROMPT, 4, precision="float16"), expected)
    assert (apart.ok, apart.culprits, apart.is_near_tie) == (False, [], True)
    assert "follow=" in str(apart)


def test_a_side_with_fewer_calls_does_not_agree():
    comparison = ox.compare(
        ox.decode(decoder(), PROMPT, 2, device="ort"), ox.decode(decoder(), PROMPT, 3)
    )
    assert not comparison.ok
    assert "has 2 calls, and the expected one 3" in str(comparison)


def test_the_state_of_a_streaming_model_is_followed():
    def stream(limit):
        session = ox.Session(
            parse(f"""g (float[2] x, float[2] h) => (float[2] hn) <float top = {{{limit}}}> {{
            [clip] c = Min(x, top)  hn = Add(c, h) }}""")
        )
        state = np.zeros(2, np.float32)
        for x in (1, 2, 9, 1, 1):
            (state,) = session.run(None, {"x": np.float32([x, 0.5]), "h": state})
        return session.calls

    comparison = ox.compare(stream(5), stream(50))
    assert [(each.call, each.node.name) for each in comparison.culprits] == [(2, "clip")]


def test_calls_are_not_compared_with_one_trace():
    calls = ox.decode(decoder(), PROMPT, 2)
    with pytest.raises(ox.InputError, match=r"as calls\[0\]"):
        ox.compare(calls, calls[0])


def test_calls_in_another_precision_are_compared_with_the_model():
    calls = ox.decode(decoder("overflow"), PROMPT, 10, precision="float16")
    comparison = ox.compare(calls, decoder("overflow"))
    assert [(each.call, each.node.name) for each in comparison.culprits] == [(9, "fault")]
