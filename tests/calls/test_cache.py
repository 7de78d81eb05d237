import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic

import onnxscope as ox
from benchmarks.small_decoder import decoder, generate
from tests.support.models import parse

PROMPT = [3, 14, 15, 9]


def recorded(model, spoil=lambda step, feeds: {}, steps=8, **options):
    session = ox.Session(model, **options)
    try:
        generate(session, PROMPT, steps, spoil)
    except ox.NodeError:
        assert session.calls[-1].error
    return session.calls


@pytest.mark.parametrize("has_positions", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"device": "ort"},
        {"precision": "float16"},
        {"precision": "bfloat16"},
        {"keep": []},
        {"last": 2},
    ],
    ids=str,
)
def test_a_sound_decoder_has_no_culprit(has_positions, options):
    model = decoder(has_positions=has_positions)
    for calls in (ox.decode(model, PROMPT, 8, **options), recorded(model, **options)):
        check = calls.check_cache()
        assert isinstance(check, ox.Comparison)
        assert (check.ok, check.culprits, check.call) == (True, [], None), check


@pytest.mark.parametrize("has_positions", [True, False])
@pytest.mark.parametrize(
    ("fault", "call"), [("stale cache", 4), ("position", 1), ("mask", 4), ("swapped caches", 1)]
)
@pytest.mark.parametrize(
    "options", [{}, {"device": "ort"}, {"keep": []}, {"precision": "float16"}], ids=str
)
def test_a_fault_in_the_model_gets_its_call_and_its_node(fault, call, has_positions, options):
    check = ox.decode(
        decoder(fault, has_positions=has_positions), PROMPT, 8, **options
    ).check_cache()
    (culprit,) = check.culprits
    assert (check.ok, culprit.call, culprit.node.name) == (False, call, "fault"), check
    assert str(check).startswith(f"Call {call} parts from its uncached run. Culprit: ")


@pytest.mark.parametrize("device", ["cpu", "ort"])
@pytest.mark.parametrize(("fault", "call"), [("", None), ("stale cache", 4), ("swapped caches", 1)])
def test_a_dynamic_quantizers_scales_are_no_fault_and_hide_none(fault, call, device, tmp_path):
    quantize_dynamic(
        decoder(fault), path := tmp_path / "int8.onnx", op_types_to_quantize=["MatMul"]
    )
    check = ox.decode(path, PROMPT, 12, device=device).check_cache()
    found = [(culprit.call, culprit.node.name) for culprit in check.culprits]
    assert (check.ok, found) == (not fault, [(call, "fault")] * bool(fault)), check


def swapped(step, feeds):
    first, second = "past_key_values.0.key", "past_key_values.1.key"
    return {first: feeds[second], second: feeds[first]}


def stale(name="past_key_values.1.value"):
    seen = []

    def spoil(step, feeds):
        seen.append(feeds[name])
        return {name: seen[min(step, 2)]}

    return spoil


@pytest.mark.parametrize(
    ("spoil", "call", "name", "words"),
    [
        (
            lambda n, f: {"position_ids": f["position_ids"] + (n > 0)},
            1,
            "position_ids",
            "[5], where [4]",
        ),
        (
            lambda n, f: {"position_ids": f["position_ids"] + 1},
            0,
            "position_ids",
            "[1, 2, 3, 4], where",
        ),
        (
            lambda n, f: {"attention_mask": f["attention_mask"][:, :6]},
            3,
            "attention_mask",
            "length of 6",
        ),
        (
            lambda n, f: {"attention_mask": f["attention_mask"][:, :1]} if n else {},
            1,
            "attention_mask",
            "length of 1",
        ),
        (
            lambda n, f: {"attention_mask": f["attention_mask"] * (np.arange(4 + n) < 6)},
            3,
            "attention_mask",
            "is 0 for token 6",
        ),
        (swapped, 1, "past_key_values.0.key", "It is that call's 'present.1.key'"),
        (stale(), 3, "past_key_values.1.value", "It is stale: call 1 gave it"),
        (
            lambda n, f: {k: x[:, :, :0] for k, x in f.items() if "past" in k},
            1,
            "past_key_values.0.key",
            "It is empty",
        ),
    ],
)
def test_a_fault_in_the_loop_gets_its_call_and_its_input(spoil, call, name, words):
    check = recorded(decoder(), spoil).check_cache()
    assert (check.ok, check.culprits[0].call, check.culprits[0].value) == (False, call, name), check
    assert words in check.culprits[0].explanation
    assert name in str(check).splitlines()[0]


def test_one_session_can_hold_several_sequences_and_padded_batches():
    session = ox.Session(decoder())
    generate(session, PROMPT, 3)
    generate(session, [7, 8], 3)
    ids, mask = np.array([[0, 0, 5], [1, 2, 3]]), np.array([[0, 0, 1], [1, 1, 1]])
    caches = [np.zeros((2, 2, 0, 8), np.float32)] * 4
    names = [each.name for each in session.get_inputs()]
    for _ in range(3):
        positions = np.where(mask, mask.cumsum(1) - 1, 1)[:, -ids.shape[1] :]
        logits, *caches = session.run(
            None, dict(zip(names, (ids, mask, positions, *caches), strict=True))
        )
        ids, mask = logits[:, -1:].argmax(-1), np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
    check = session.calls.check_cache()
    assert (check.ok, [*check.errors]) == (True, [1, 2, 4, 5, 7, 8]), check


def test_what_cannot_be_checked_is_not_called_sound():
    with pytest.raises(ox.InputError, match="No call reads a cache"):
        ox.decode(decoder(), PROMPT, 1).check_cache()
    session, later = ox.Session(decoder()), ox.decode(decoder(), PROMPT, 2)[1]
    with pytest.raises(ox.InputError, match="no calls"):
        session.calls.check_cache()
    session.run(None, {each.name: later[each.name] for each in session.get_inputs()})
    with pytest.raises(ox.InputError, match=r"tokens that no recorded call was given.* Record the"):
        session.calls.check_cache()


def streamed(states):
    session = ox.Session(
        parse(
            """g (float[2] x, float[2] h) => (float[2] y, float[2] hn) {
            s = Add(x, h)  hn = Tanh(s)  y = Neg(s) }"""
        )
    )
    made = [np.zeros(2, np.float32)]
    for step, source in enumerate(states):
        made.append(session.run(["hn"], {"x": np.float32([step + 1, 0.5]), "h": made[source]})[0])
    return session.calls


def test_other_state_is_followed_by_its_contents():
    assert streamed([0, 1, 2, 0, 4]).check_cache().ok
    (culprit,) = streamed([0, 1, 2, 2, 4]).check_cache().culprits
    assert (culprit.call, culprit.value) == (3, "h")
    with pytest.raises(ox.InputError, match="no state"):
        streamed([0, 0, 0]).check_cache()
