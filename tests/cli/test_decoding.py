import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope as ox
from benchmarks.small_decoder import VOCABULARY, decoder

PROMPT, SHORT = [3, 14, 15, 9], "--prompt 3,14,15,9 --steps 6"


@pytest.fixture(autouse=True)
def _models(command):
    onnx.save(decoder(), "model.onnx")
    onnx.save(decoder("stale cache"), "stale.onnx")


@pytest.fixture
def words():
    """The text of each token of a tokenizer.json. Most would steer a terminal."""
    words = [f"w{n}" if n in PROMPT else f"\x1b[2J{n}" for n in range(VOCABULARY)]
    ids = {word: n for n, word in enumerate(words)}
    padding = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": words[0]}
    saved = {
        "version": "1.0",
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "w3"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        # Training leaves these in the file, and they would change the prompt.
        "padding": padding | {"strategy": {"Fixed": 8}},
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
    }
    Path("tokenizer.json").write_text(json.dumps(saved))
    return words


def result(command, line):
    status, printed, _ = command(f"{line} --json")
    found = json.loads(printed)
    assert status == (not found["ok"])
    return found


def test_it_prints_the_tokens_and_saves_only_if_asked(command):
    calls = ox.decode("model.onnx", PROMPT, 32)
    assert command("decode model.onnx --prompt '3, 14,15 9'") == (0, f"{calls}\n", "")
    assert not [*Path().glob("*.onnxtrace")]
    found = result(command, f"decode model.onnx {SHORT} -d ort --threads 1 --save a.onnxtrace")
    assert (found["tokens"], found["text"]) == (calls.tokens[:6], None)
    assert ox.open_trace(found["saved"])[5].device == found["device"] == "ort:cpu"


def test_a_fault_of_the_cache_is_a_finding(command):
    assert result(command, f"decode model.onnx {SHORT} --check-cache")["cache"]["ok"]
    assert result(command, f"decode stale.onnx {SHORT} --check-cache")["cache"]["call"] == 4
    status, printed, _ = command(f"decode stale.onnx {SHORT} --check-cache")
    assert (status, "\nCall 4 parts from its uncached run. Culprit: " in printed) == (1, True)


@pytest.mark.parametrize("against", ["ort", "ort --threads 1", "float64", "model.onnx"])
def test_a_sound_model_agrees_with_another_side(against, command):
    found = result(command, f"decode model.onnx {SHORT} --against {against}")
    assert (found["ok"], len(found["comparison"]["errors"])) == (True, 6)


def test_it_follows_the_other_sides_tokens(command):
    onnx.save(decoder(seed=1), "other.onnx")
    expected = result(command, f"decode other.onnx {SHORT} -o other.onnxtrace")["tokens"]
    for against in ("other.onnx --steps 6", "other.onnxtrace"):
        found = result(command, f"decode model.onnx --prompt 3,14,15,9 --against {against}")
        assert (found["ok"], found["tokens"]) == (False, expected)
        assert len(found["comparison"]["errors"]) == 6


def test_a_late_overflow_is_found(command):
    onnx.save(decoder("overflow"), "big.onnx")
    line = "decode big.onnx --prompt 3,14,15,9 --steps 12 -p float16 --against cpu"
    status, printed, _ = command(line)
    assert (status, "\nCall 9 goes wrong. Culprit: fault" in printed) == (1, True)


def test_a_call_that_fails_is_a_finding_and_is_saved(command):
    onnx.save(decoder(has_positions=False), "open.onnx")
    found = result(command, f"decode open.onnx --prompt {'1,' * 63} --steps 4 -o a.onnxtrace")
    assert (found["ok"], found["error"]["call"], found["error"]["node"]) == (False, 2, "place")
    assert ox.open_trace("a.onnxtrace")[2].error


def test_ctrl_c_saves_the_calls_so_far(command, monkeypatch):
    scores = [np.ones(3)] * 2

    def scores_of(*_):
        if not scores:
            raise KeyboardInterrupt
        return scores.pop()

    monkeypatch.setattr("onnxscope.calls.decoding.scores_of", scores_of)
    assert command(f"decode model.onnx {SHORT} --check-cache -o a.onnxtrace")[0] == 130
    assert len(ox.open_trace("a.onnxtrace")) == 3


def test_fixed_inputs_come_from_a_file(command):
    model = decoder()
    (gain,) = (weight for weight in model.graph.initializer if weight.name == "gain")
    model.graph.input.append(onnx.helper.make_tensor_value_info("gain", gain.data_type, gain.dims))
    np.save("fixed.npy", onnx.numpy_helper.to_array(gain))
    model.graph.initializer.remove(gain)
    onnx.save(model, "more.onnx")
    found = result(command, f"decode more.onnx {SHORT} -i fixed.npy --check-cache")
    assert (found["ok"], found["tokens"]) == (True, ox.decode(decoder(), PROMPT, 6).tokens)


def test_a_tokenizer_gives_the_prompt_and_the_texts(command, words):
    line = "decode model.onnx --prompt 'w3 w14 w15 w9'"
    tokens = ox.decode(decoder(), PROMPT, 32).tokens
    found = result(command, line)
    assert (found["tokens"], found["text"]) == (tokens, " ".join(words[n] for n in tokens))
    printed = command(f"{line} -o a.onnxtrace")[1]
    assert ("x1b" in printed, printed.replace("\n", "").isprintable()) == (True, True)
    assert repr(ox.open_trace("a.onnxtrace")) in printed


def test_ids_need_no_tokenizer(command, monkeypatch):
    Path("tokenizer.json").write_text("{")
    status, _, errors = command(f"decode model.onnx {SHORT}")
    assert (status, "Cannot read" in errors) == (0, True)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert command(f"decode model.onnx {SHORT}")[::2] == (0, "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("decode model.onnx", "Missing option '--prompt'"),
        ("decode model.onnx --prompt ''", "is empty"),
        ("decode model.onnx --prompt 1,-2", "outside the vocabulary"),
        ("decode model.onnx --prompt hello", "install the package tokenizers"),
        ("decode model.onnx --prompt 1 --steps 99", "Decode fewer"),
        ("decode model.onnx --prompt 1 --against gpu", "no device, precision or file"),
        ("decode model.onnx --prompt 1 --allow tf32", "Pass --against"),
        ("decode model.onnx --prompt 1 -o a.npz", "writes a trace file"),
        ("decode model.onnx --prompt 1 --against a.onnxtrace -o a.onnxtrace", "read by this"),
        ("decode a.onnxtrace --prompt 1", "holds recorded calls"),
        ("run a.onnxtrace -o b.onnxtrace", "Pick one call"),
        ("run model.onnx -i a.onnxtrace", "Pick one call"),
        ("check a.onnxtrace -p float16", "their own inputs"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(line, message, command):
    ox.decode("model.onnx", PROMPT, 2).save("a.onnxtrace")
    status, printed, errors = command(line)
    assert (status, printed) == (2, "")
    assert re.search(message, errors)


def test_the_other_commands_take_saved_calls(command, launched):
    command(f"decode model.onnx {SHORT} -o sound.onnxtrace")
    command(f"decode stale.onnx {SHORT} --against sound.onnxtrace -o stale.onnxtrace")
    assert command("check sound.onnxtrace")[1].startswith("No culprit: the cache changes nothing")
    for line in (
        "check stale.onnxtrace",
        "compare stale.onnxtrace sound.onnxtrace --report report.html",
        "compare stale.onnx sound.onnxtrace",
        "compare stale.onnx model.onnx -i sound.onnxtrace",
    ):
        assert result(command, line)["call"] == 4
    assert result(command, "compare model.onnx -d ort -i sound.onnxtrace")["ok"]
    assert command("show sound.onnxtrace")[0] == 0
    assert launched.pop()[3] == str(Path("sound.onnxtrace").absolute())


def test_a_decoder_is_checked_without_inputs(command):
    assert result(command, "check model.onnx")["skipped"] == {}
