import numpy as np
import pytest

from tests.comparison.alignment.support import (
    X,
    aligned,
    blocks,
    computed,
    matrix,
    model,
    pairs,
    run,
    vector,
    weight_pairs,
)
from tests.support.models import normal
from tests.support.requirements import unavailable


def test_our_own_names_need_no_look_whatever_they_hold():
    dump = {"t1": np.zeros(3), "y": [X], "L1": matrix(9)}
    alignment = aligned(run(blocks()), dump, may_look=False)
    assert alignment.matches == {"t1": ("t1", "name"), "y": ("y", "name")}
    assert weight_pairs(alignment) == {"L1": "L1"}
    assert not alignment.unmatched
    assert not alignment.same_graph


def test_foreign_names_pair_by_content_in_any_float_type_and_batching():
    ours = run(blocks())
    dump = {"a": ours["t1"].astype(np.float16), "b": ours["l2"][None], "c": normal(32, 16, seed=7)}
    alignment = aligned(ours, dump)
    assert alignment.matches == {"t1": ("a", "content"), "l2": ("b", "content")}
    assert alignment.unmatched == ["c"]


def test_equal_copies_are_no_ambiguity():
    ours = run(model("a = Sin(x) b = Identity(a) c = Dropout(b) y = Cast<to = 1>(c)"))
    assert pairs(aligned(ours, {"out": np.sin(X), "again": np.sin(X)})) == {"a": "out", "y": "out"}


def test_values_that_differ_outside_the_sample_are_an_ambiguity():
    big, gain = normal(4096, 16), np.ones((4096, 16), np.float32)
    gain[1, 1] = 2
    ours = run(model("a = Sin(x) y = Mul(a, gain)", gain=gain), [big])
    assert not aligned(ours, {"out": ours["y"]}).matches


def test_a_value_between_two_similar_ones_stays_unpaired():
    ours = run(model("a = Sin(x) y = Add(a, step)", step=vector(1) / 50))
    assert not aligned(ours, {"out": (ours["a"] + ours["y"]) / 2}).matches
    assert not aligned(ours, {"out": ours["y"] + normal(32, 16, seed=3) / 5}).matches


@pytest.mark.parametrize("name", ["a", "y"])
def test_noise_as_large_as_a_bias_does_not_hide_which_side_of_it_a_value_is(name):
    ours = run(model("a = Sin(x) y = Add(a, bias)", bias=vector(1) / 10))
    assert pairs(aligned(ours, {"out": ours[name] + normal(32, 16, seed=3) / 10})) == {name: "out"}


@pytest.mark.parametrize(
    ("body", "saved"),
    [
        ("y = Sub(x, x)", np.zeros_like(X)),
        ("y = Div(x, x)", np.ones_like(X)),
        ("y = ReduceMax(x)", X.max(keepdims=True)),
        ("y = Add(x, far)", normal(32, 16, seed=5) + 1000),
        ("y = Relu(x)", np.maximum(normal(32, 16, seed=5), 0)),
        ("y = Relu(x)", np.full((32, 16), "text", object)),
        ("y = Relu(x)", np.zeros((0, 16))),
    ],
)
def test_dull_or_unrelated_data_pairs_with_nothing(body, saved):
    alignment = aligned(run(model(body, far=np.float32(1000))), {"out": saved})
    assert not alignment.matches
    assert alignment.unmatched == ["out"]


def test_a_mask_does_not_swamp_the_content():
    mask = np.where(np.arange(16) < 12, 0, np.finfo(np.float32).min).astype(np.float32)
    ours = run(model("a = Add(x, mask) b = Sin(x) y = Add(b, mask)", mask=mask))
    assert pairs(aligned(ours, {"out": ours["y"] * np.float32(0.999)})) == {"y": "out"}


def test_a_module_path_holds_behind_a_gross_fault():
    ours, faulty = run(blocks()), run(blocks(L2=matrix(9) * 9))
    assert pairs(aligned(ours, {"one": faulty["t1"], "two": faulty["y"]})) == {
        "t1": "one",
        "y": "two",
    }
    assert not aligned(ours, {"one": normal(32, 16, seed=8), "two": normal(32, 16, seed=9)}).matches


def test_content_overrules_a_module_path():
    ours = run(blocks())
    # As when an activation works in place on what a hook has kept.
    dump = {"one": ours["t1"], "one.left": ours["t1"]}
    assert pairs(aligned(ours, dump)) == {"t1": "one"}


def test_a_renumbered_dump_pairs_by_content():
    ours = run(model("v2 = Exp(x) v3 = Sin(v2) v4 = Cosh(v3) y = Log(v4)"))
    dump = {"v1": ours["v2"], "v2": ours["v3"], "v3": ours["v4"], "y": ours["y"]}
    assert pairs(aligned(ours, dump)) == {"v2": "v1", "v3": "v2", "v4": "v3", "y": "y"}


def test_nodes_that_did_nothing_keep_their_names():
    ours = run(blocks())
    dump = computed(ours) | {"t1": ours["s1"], "y": ours["s2"], "foreign": X.T}
    assert pairs(aligned(ours, dump)) == {name: name for name in computed(ours)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.pytorch
def test_pytorch_hooks(tmp_path):
    try:
        import torch
    except ImportError:
        unavailable("PyTorch is not installed")
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Sequential(nn.Linear(16, 16), nn.ReLU(inplace=True), nn.Dropout()) for _ in "ab"]
    network = nn.Sequential(*layers, nn.Linear(16, 4)).eval()
    torch.onnx.export(network, (torch.from_numpy(X),), tmp_path / "m.onnx", dynamo=False)
    ours, dump = run(tmp_path / "m.onnx"), {}
    for path, module in list(network.named_modules())[1:]:
        module.register_forward_hook(lambda _, __, y, path=path: dump.update({path: y.numpy()}))
    with torch.no_grad():
        network[1][0].weight *= 1.05
        network(torch.from_numpy(X))
    _, relu, _, second_relu, last = computed(ours)
    found = pairs(aligned(ours, dump))
    assert found.keys() == {relu, second_relu, last}
    assert [found[name][0] for name in (relu, second_relu, last)] == ["0", "1", "2"]
