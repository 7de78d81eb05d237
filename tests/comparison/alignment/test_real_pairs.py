import onnx
import pytest

from tests.comparison.alignment.support import (
    aligned,
    computed,
    graph_of,
    pairs,
    relative_error,
    renamed,
    run,
)


@pytest.fixture(scope="module")
def minilm(real_model):
    return run(*real_model("minilm"))


@pytest.mark.parametrize(("variant", "share"), [("minilm-fused", 1), ("minilm-int8", 0.95)])
def test_a_variant_pairs_as_its_names_say_even_without_them(real_model, minilm, variant, share):
    path, inputs = real_model(variant)
    other = run(renamed(onnx.load(path)), inputs.values())
    found = pairs(aligned(minilm, other))
    wrong = {name: theirs for name, theirs in found.items() if theirs != f"their_{name}"}
    # Shape arithmetic repeats itself, so equal values can stand in for each other.
    assert all(relative_error(minilm[name], other[theirs]) == 0 for name, theirs in wrong.items())
    large = [n for n, v in computed(minilm).items() if v.size > 1000 and f"their_{n}" in other]
    assert len(found.keys() & large) >= share * len(large)


@pytest.mark.pytorch
def test_a_qdq_model_pairs_every_float_value(real_model):
    quantized, full = run(*real_model("resnet50-qdq")), run(*real_model("resnet50"))
    for theirs in (quantized, computed(quantized)):
        alignment = aligned(full, theirs)
        assert alignment.matches.keys() >= graph_of(full).producers.keys()
        assert max(relative_error(full[n], theirs[m]) for n, m in pairs(alignment).items()) < 0.3
        assert len(alignment.weights) >= 2 * (53 + 1)
