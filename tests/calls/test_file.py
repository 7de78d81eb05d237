import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope as ox
from benchmarks.small_decoder import decoder, generate
from onnxscope.calls.result import series_of
from onnxscope.reading import Source
from onnxscope.trace.file.archive import TRACE
from tests.support.models import parse
from tests.trace.file.support import contents, members_of, rewritten

PROMPT = [3, 14, 15, 9]
RELEASED = Path(__file__).parents[1] / "data/traces/version-3.onnxtrace"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words(ids):
    return " ".join(f"w{token}" for token in ids)


def reopened(calls, **options):
    calls.save("calls.onnxtrace", **options)
    return ox.open_trace("calls.onnxtrace")


@pytest.mark.parametrize(
    "options",
    [{}, {"device": "ort"}, {"precision": "float16"}, {"keep": []}, {"last": 2}],
    ids=str,
)
def test_every_call_comes_back_and_can_be_judged(options):
    calls = ox.decode(decoder(), PROMPT, 5, detokenize=words, **options)
    again = reopened(calls)
    assert isinstance(again, ox.Calls)
    assert (repr(again), again.tokens, again.dropped) == (repr(calls), calls.tokens, calls.dropped)
    assert [*map(contents, again)] == [*map(contents, calls)]
    assert again.check_cache().ok
    assert ox.compare("calls.onnxtrace", calls).ok
    assert repr(reopened(again)) == repr(calls)


def test_a_failed_call_and_a_wrong_input_come_back():
    session = ox.Session(decoder())
    with pytest.raises(ox.NodeError):
        generate(session, PROMPT, 4, lambda step, _: {"position_ids": [[99]]} if step == 2 else {})
    again = reopened(session.calls)
    assert (len(again), str(again[2].error)) == (3, str(session.calls[2].error))
    assert str(again.check_cache()).startswith("Call 2 gets a wrong 'position_ids'")


def test_a_fault_gets_its_call_and_node_from_files():
    sound = ox.decode(decoder(), PROMPT, 6)
    sound.save("sound.onnxtrace")
    faulty = reopened(ox.decode(decoder("stale cache"), PROMPT, 6, follow=sound))
    assert [(f.call, f.node.name) for f in faulty.check_cache().culprits] == [(4, "fault")]
    assert ox.compare("calls.onnxtrace", "sound.onnxtrace").call == 4


def from_elsewhere(model, **options):
    """Return calls as if a runtime had computed them in its own way, and in float32's name."""
    ox.decode(model, PROMPT, 8, **options).save("calls.onnxtrace")
    members = members_of("calls.onnxtrace")
    runs = {n: run | {"device": "openvino:cpu"} for n, run in members.items() if "runs/" in n}
    return ox.open_trace(rewritten("calls.onnxtrace", members | runs))


def product_in(dtype):
    return {"MatMul": lambda a, b: (a.astype(dtype) @ b.astype(dtype)).astype(np.float32)}


@pytest.mark.parametrize("last", [None, 3])
def test_another_devices_rounding_is_no_fault_of_the_cache(last):
    check = from_elsewhere(decoder(), new_ops=product_in(np.float16), last=last).check_cache()
    assert check.ok, check
    assert "ran on openvino:cpu and the uncached runs on cpu" in str(check)
    check = from_elsewhere(decoder("stale cache"), new_ops=product_in(np.float16)).check_cache()
    assert [(f.call, f.node.name) for f in check.culprits] == [(4, "fault")]


def test_a_device_that_differs_without_a_cache_has_no_stand_in():
    with pytest.raises(ox.InputError, match=r"cannot stand in for openvino:cpu: .* in call 0"):
        from_elsewhere(decoder(), new_ops=product_in(np.int32)).check_cache()


def test_the_cache_is_checked_without_the_configuration_beside_the_model():
    model = decoder()
    for cache in model.graph.input[3:]:
        cache.type.tensor_type.shape.dim[3].dim_param = "head"
    onnx.save(model, "model.onnx")
    Path("config.json").write_text('{"head_dim": 8}')
    assert reopened(ox.decode("model.onnx", PROMPT, 3)).check_cache().ok


def test_texts_are_data():
    calls = ox.decode(decoder(), PROMPT, 3, detokenize=words)
    texts = series_of(reopened(calls)).detokenize
    unknown = min({*range(50)} - {*PROMPT, *calls.tokens})
    assert [texts([token]) for token in (*calls.tokens, 14)] == [
        f"w{token}" for token in (*calls.tokens, 14)
    ]
    assert texts([unknown]) == f"<{unknown}>"


@pytest.mark.parametrize("options", [{}, {"memory_limit": 10_000}, {"device": "ort"}], ids=str)
def test_weights_and_state_are_stored_once_and_shared_again(options):
    model = parse(
        "g (float[64, 64] state) => (float[64, 64] next) "
        "{ turned = Transpose(w) next = Add(state, turned) }"
    )
    weight = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    session, state = ox.Session(model, **options), np.ones_like(weight)
    for _ in range(10):
        (state,) = session.run(None, {"state": state})
    again = reopened(session.calls)
    assert len(members_of("calls.onnxtrace")["tensors.bin"]) == 13 * weight.nbytes
    assert np.shares_memory(again[3]["next"], again[4]["state"])
    assert np.shares_memory(again[0]["turned"], again[9]["turned"])
    assert len({run.engine for run in series_of(again).runs}) == 1


def test_opening_reads_no_tensor(monkeypatch):
    ox.decode(decoder(), PROMPT, 3).save("calls.onnxtrace")
    read = []
    monkeypatch.setattr(Source, "chunks", lambda *place: read.append(place))
    assert (len(ox.open_trace("calls.onnxtrace")), read) == (3, [])


def test_weights_can_stay_in_the_model():
    onnx.save(decoder(), "model.onnx")
    calls = ox.decode("model.onnx", PROMPT, 3)
    assert ox.compare(reopened(calls, weights="reference"), calls).ok
    assert calls[0]["head"].tobytes() not in Path("calls.onnxtrace").read_bytes()
    Path("elsewhere").mkdir()
    shutil.move("model.onnx", "elsewhere/moved.onnx")
    with pytest.raises(ox.InputError, match="is not there"):
        ox.open_trace("calls.onnxtrace")
    assert ox.open_trace("calls.onnxtrace", model="elsewhere/moved.onnx").check_cache().ok


@pytest.mark.parametrize(
    "use",
    [
        lambda path, trace: ox.debug(path),
        lambda path, trace: ox.record(path),
        lambda path, trace: ox.debug(trace, expected=path),
        lambda path, trace: ox.debug(trace, expected=ox.open_trace(path)),
        lambda path, trace: ox.compare(trace, path),
    ],
)
def test_where_one_trace_is_needed_the_error_says_to_pick_one(use):
    calls = reopened(ox.decode(decoder(), PROMPT, 2))
    with pytest.raises(ox.OnnxScopeError, match=r"(?i)pick one call"):
        use("calls.onnxtrace", calls[0])


def test_an_older_reader_asks_for_an_upgrade(monkeypatch):
    monkeypatch.setattr("onnxscope.trace.file.archive.TRACE", TRACE._replace(version=2))
    with pytest.raises(ox.InputError, match=r"version 3 .* Upgrade"):
        ox.open_trace(RELEASED)


def test_the_released_file_opens():
    """It is the last two of three calls of the small decoder. Never write it anew."""
    calls = ox.open_trace(RELEASED)
    assert (len(calls), calls.dropped, calls[1]["present.0.key"].shape) == (2, 1, (1, 2, 6, 8))
    assert f"text: {words(calls.tokens)!r}" in repr(calls)
    assert calls.check_cache().ok


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("manifest.json", {"calls": 3}),
        ("manifest.json", {"calls": 0}),
        ("manifest.json", {"calls": "2"}),
        ("manifest.json", {"weights": []}),
        ("manifest.json", {"weights": None}),
        ("runs/1.json", {"model": 1}),
        ("runs/1.json", {"ended": False}),
        ("runs/0.json", {"inputs": {}}),
        ("calls.json", {"dropped": -1}),
        ("calls.json", {"tokens": [1, 2, 3]}),
        ("calls.json", {"tokens": ["a"]}),
        ("calls.json", {"texts": [[1, "a"]]}),
        ("calls.json", {"history": {"ids": 0, "mask": 1, "positions": 10**6, "fixed": {}}}),
        ("calls.json", {"history": []}),
    ],
    ids=str,
)
def test_damage_is_named(member, change):
    members = members_of(RELEASED)
    rewritten("bad.onnxtrace", members | {member: members[member] | change})
    with pytest.raises(ox.InputError, match=r"'bad\.onnxtrace': it is damaged"):
        ox.open_trace("bad.onnxtrace")


def test_bad_arguments():
    with pytest.raises(ox.InputError, match="no calls to save"):
        ox.Session(decoder()).calls.save("calls.onnxtrace")
    with pytest.raises(ox.InputError, match="given as a path"):
        ox.decode(decoder(), PROMPT, 2).save("calls.onnxtrace", weights="reference")
    assert [*Path().iterdir()] == []
