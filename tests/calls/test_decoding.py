import json

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope as ox
from benchmarks.small_decoder import LONGEST, decoder, generate
from tests.support.models import counting_up

PROMPT = [3, 14, 15, 9]


def in_ort(model, steps):
    return generate(onnxruntime.InferenceSession(model.SerializeToString()), PROMPT, steps)


@pytest.mark.parametrize("has_positions", [True, False])
def test_the_tokens_are_onnx_runtimes(has_positions, device):
    model = decoder(has_positions=has_positions)
    calls = ox.decode(model, PROMPT, 16, device=device)
    assert (calls.tokens, len(calls)) == (in_ort(model, 16), 16)
    assert calls[0]["input_ids"].tolist() == [PROMPT]


def test_it_follows_other_tokens_and_spells_them():
    calls = ox.decode(
        decoder(), PROMPT, 3, follow=[7, 8, 9], detokenize=lambda ids: "\x1b" + str(ids)
    )
    assert [trace["input_ids"].tolist() for trace in calls[1:]] == [[[7]], [[8]]]
    assert calls.tokens == [7, 8, 9]
    assert r"text: '\x1b[7, 8, 9]'" in str(calls)


def test_a_size_that_the_model_leaves_open_comes_from_its_configuration(tmp_path):
    model = decoder()
    for cache in model.graph.input[3:]:
        cache.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(model, path := tmp_path / "model.onnx")
    with pytest.raises(ox.InputError, match=r"shape of the cache .* genai_config\.json"):
        ox.decode(path, PROMPT, 2)
    settings = json.dumps({"model": {"context_length": 9, "decoder": {"head_size": 8}}})
    (tmp_path / "genai_config.json").write_text(settings, "utf-8-sig")
    assert ox.decode(path, PROMPT, 6).tokens == in_ort(decoder(), 6)
    with pytest.raises(ox.InputError, match=r"take 10 positions, and model\.onnx has 9"):
        ox.decode(path, PROMPT, 7)


def test_a_decoder_runs_on_generated_inputs():
    trace = ox.record(decoder())
    assert trace.outputs["present.0.key"].shape == (1, 2, 32, 8)
    assert trace["position_ids"].tolist() == [[*range(32)]]


def test_ctrl_c_keeps_the_calls_so_far():
    heads = []

    def interrupt(event):
        heads.extend([event] * (event.name == "logits"))
        if len(heads) == 4:
            raise KeyboardInterrupt

    with pytest.warns(RuntimeWarning, match="interrupted after 3 calls"):
        calls = ox.decode(decoder(), PROMPT, 8, hooks=[interrupt])
    assert calls.tokens == in_ort(decoder(), 3)
    assert calls.check_cache().ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": counting_up(2)}, "no recognisable cache.*Session"),
        ({"prompt": []}, "The prompt is empty.*Session"),
        ({"prompt": [3, 50]}, "the id 50, which is outside the vocabulary of 50.*Session"),
        ({"prompt": [-1]}, "the id -1"),
        ({"prompt": "Hello"}, "not text"),
        ({"prompt": np.ones((2, 3), int)}, "one list of ids"),
        ({"steps": LONGEST}, "67 positions, and decoder has 64.*Session"),
        ({"steps": 0}, "steps is the number"),
        ({"follow": [1]}, "follow has 1 id"),
        ({"inputs": {"input_ids": [[1]]}}, "which decode makes itself"),
        ({"last": 0}, "last is the number"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ox.InputError, match=message):
        ox.decode(**{"model": decoder(), "prompt": PROMPT, "steps": 4} | options)


def test_a_cache_needs_no_names_for_its_axes():
    model = decoder()
    for dims in (cache.type.tensor_type.shape.dim for cache in model.graph.input[3:]):
        dims[0].dim_value = 1
        dims[2].Clear()
    assert ox.decode(model, PROMPT, 4).tokens == in_ort(decoder(), 4)
