"""Decoders and loops unlike those of `decode`'s exporters."""

from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.small_decoder import decoder
from tests.calls.layouts import loop, rotary
from tests.support.models import normal, parse

CHUNKS = [[3, 4, 5], [6, 7], [8], [9], [10], [11]]
PADDED = [[[0, 0, 5], [3, 4, 5]], [[6], [7]], [[8], [0]], [[8], [0]]]
BARE = {"mask": False, "positions": False}


def recorded(model, chunks=CHUNKS, spoil=lambda step, feeds: {}, **options):
    list(loop(session := ox.Session(model, **options), chunks, spoil))
    return session.calls


def blamed(check):
    return [(each.call, each.node.name) for each in check.culprits]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"axes": "tbkd"},
        {"axes": "bkdt", "ids": "int32"},
        {"logits": "last"},
        {"logits": "flat"},
        {"window": 3},
        {"window": 1},
        {"window": 3, "mask": False},
        BARE,
    ],
    ids=str,
)
def test_a_sound_decoder_has_no_culprit_however_it_is_laid_out(layout):
    model = rotary(**layout)
    for chunks in (CHUNKS, PADDED)[: 1 + layout.get("mask", True)]:
        check = recorded(model, chunks).check_cache()
        assert (check.ok, len(check.errors), check.confirm()) == (True, len(chunks) - 1, []), check


SIX = ("sizes =", "end = Unsqueeze(six, first)  start = Neg(end)  sizes =")
SWAP = (
    "[join_1] all1 = Concat<axis = AXIS>(past_1",
    """long = Greater(past, six)  [fault] old = Where(long, past_0, past_1)
    [join_1] all1 = Concat<axis = AXIS>(old""",
)


@pytest.mark.parametrize("layout", [{}, BARE], ids=str)
@pytest.mark.parametrize(
    ("swaps", "node"),
    [
        ([SIX, ("oldest, endless", "start, endless")], "keep_0"),
        ([SIX, ("oldest, endless", "oldest, end")], "keep_0"),
        ([SWAP], "fault"),
    ],
    ids=["cropped", "frozen", "swapped"],
)
@pytest.mark.filterwarnings("ignore:Call 5 failed")
def test_a_cache_that_is_spoilt_past_a_length_gets_its_node(swaps, node, layout):
    check = ox.decode(rotary(swaps=swaps, **layout), [3, 4, 5], 8).check_cache()
    assert blamed(check) == [(5, node)], check


def test_a_sliding_window_is_not_blamed_for_another_fault():
    late = "now = ReduceMax<keepdims = 0>(position_ids)  long = Greater(now, six)"
    swap = (SWAP[0], SWAP[1].replace("long = Greater(past, six)", late))
    check = recorded(rotary(window=3, swaps=[swap])).check_cache()
    assert blamed(check) == [(4, "fault")], check


@pytest.mark.parametrize("layout", [{}, BARE], ids=str)
def test_sequences_can_take_turns(layout):
    session = ox.Session(rotary(**layout))
    list(zip_longest(loop(session, CHUNKS), loop(session, [[9, 8], [7], [6]])))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(list, (loop(session, [[1], [n], [5]]) for n in (2, 3))))
    check = session.calls.check_cache()
    assert (check.ok, len(check.errors)) == (True, 11), check


def test_the_cache_of_two_calls_ago_is_no_other_sequence():
    seen = []

    def late(step, feeds):
        seen.append({name: feeds[name] for name in ("past_0", "past_1")})
        return seen[max(step - 1, 0)]

    check = recorded(rotary(**BARE), [[3, 4], [5], [6], [7]], late).check_cache()
    assert (check.call, check.culprits[0].value) == (2, "past_0")
    with pytest.raises(ox.InputError, match=r"calls\[2\]\.why"):
        check.why("logits")


def test_a_call_that_fails_for_its_token_can_be_tried_again():
    session = ox.Session(rotary())

    def fail_first(step, feeds):
        if step == 2:
            with pytest.raises(ox.NodeError):
                session.run(None, feeds | {"input_ids": np.array([[99]])})
        return {}

    list(loop(session, CHUNKS, fail_first))
    check = session.calls.check_cache()
    assert (check.ok, [*check.errors]) == (True, [1, 3, 4, 5, 6]), check
    assert "Call 2 fails, but not for its cache" in str(check)


def test_a_loop_is_not_cleared_for_calls_that_were_dropped():
    def spoil(step, feeds):
        return {"past_1": feeds["past_1"][::-1]} if step == 1 else {}

    text = str(recorded(rotary(), spoil=spoil, last=2).check_cache())
    assert ("calls that were not kept" in text, "inputs are right" in text) == (True, False)


def test_an_input_of_no_known_role_may_change():
    model = rotary()
    model.graph.input[-1].name = "offsets"
    next(node for node in model.graph.node if node.input[0] == "position_ids").input[0] = "offsets"
    calls = recorded(model, spoil=lambda step, feeds: {"offsets": feeds["position_ids"]})
    with pytest.raises(ox.InputError, match="Call 1 has another 'offsets'"):
        calls.check_cache()


def test_logits_that_are_nan_without_a_cache_too_do_not_part():
    calls = ox.decode(decoder("overflow"), [3, 14, 15, 9], 11, precision="float16")
    assert "The logits are NaN in call 9" in str(calls)
    with pytest.raises(ox.InputError, match="call 9 are NaN with and without a cache"):
        calls.check_cache()


def test_a_cache_of_a_fixed_size_has_only_its_loop_checked():
    session = ox.Session(
        parse("""g (int64[1, 1] input_ids, int64[1, 4] attention_mask, float[1, 4] past_0)
            => (float[1, 4] logits, float[1, 4] present_0) {
            x = Cast<to = 1>(input_ids)  present_0 = Add(past_0, x)  logits = Neg(present_0) }""")
    )
    cache = np.zeros((1, 4), np.float32)
    for n in range(3):
        feeds = {"input_ids": [[5]], "attention_mask": [[1] * (n + 1) + [0] * (3 - n)]}
        _, cache = session.run(None, feeds | {"past_0": cache})
    check = session.calls.check_cache()
    assert (check.ok, "nodes were not checked" in str(check)) == (True, True), check


@pytest.mark.parametrize("cached", [0, 2])
def test_only_an_empty_cache_of_the_encoder_may_give_a_name_two_sizes_unnoted(cached):
    model = parse("""g (int64[1, 1] input_ids, float[N] states, float[N] past_encoder)
        => (float[N] logits) { logits = Neg(states) }""")
    trace = ox.record(model, [[[1]], normal(3), normal(cached)])
    assert ("two sizes" in str(trace)) == bool(cached)
