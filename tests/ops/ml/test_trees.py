"""Thresholds, inputs and weights are multiples of 1/8, so that ties occur and sums are exact."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx.numpy_helper import from_array

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from onnxscope.ops.registry import ML
from tests.ops.ml.support import (
    LONE_COLUMN_TRANSFORMS,
    NUMBERS,
    TRANSFORMS,
    assert_agrees,
    labels,
    run,
)
from tests.support.models import floats, single
from tests.support.oracle import assert_same

RANDOM = st.integers(0, 2**16).map(np.random.default_rng)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 3


def eighths(random, size=None, low=-16):
    return (random.integers(low, 17, size) / np.float64(8)).tolist()


def rows(random, dtype):
    x = random.integers(-2, 4, (12, FEATURES)).astype(dtype)
    if x.dtype.kind == "f":
        x[random.random(x.shape) < 0.15] = np.nan
    return x


def tracks_true(random, mode):
    """ONNX Runtime ignores this flag for BRANCH_NEQ, and always finds NaN unequal."""
    return int(mode == "BRANCH_NEQ" or random.random() < 0.5)


def append(lists, prefix, **values):
    for name, value in values.items():
        lists[f"{prefix}_{name}"].append(value)


def listed_forest(random, prefix, targets, low=-16):
    """`targets()` gives those that the next leaf votes for."""
    lists = defaultdict(list)
    for tree in range(random.integers(1, 5)):
        size, node = 1, 0
        while node < size:
            mode = str(random.choice(MODES)) if size < 12 and random.random() < 0.7 else "LEAF"
            append(lists, "nodes", treeids=tree, nodeids=node, modes=mode)
            append(lists, "nodes", missing_value_tracks_true=tracks_true(random, mode))
            append(lists, "nodes", featureids=int(random.integers(FEATURES)))
            append(lists, "nodes", values=float(random.integers(-2, 3)), hitrates=1.0)
            if mode == "LEAF":
                append(lists, "nodes", truenodeids=0, falsenodeids=0)
                for target in targets():
                    append(lists, prefix, treeids=tree, nodeids=node, ids=int(target))
                    append(lists, prefix, weights=eighths(random, low=low))
            else:
                append(lists, "nodes", truenodeids=size, falsenodeids=size + 1)
                size += 2
            node += 1
    return lists


def some_of(random, count):
    return lambda: random.permutation(count)[: random.integers(1, count + 1)]


def stump(prefix="target", votes=((1, 0, 1.0), (2, 0, 2.0)), **changes):
    """Node 1 if x <= 0, else node 2. A vote is a node, a target and a weight."""
    nodes, targets, weights = map(list, zip(*votes, strict=True))
    return {
        "opset": 3,
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{prefix}_treeids": [0] * len(votes),
        f"{prefix}_nodeids": nodes,
        f"{prefix}_ids": targets,
        f"{prefix}_weights": weights,
        **changes,
    }


def regress(x, **changes):
    return run("TreeEnsembleRegressor", [x], **stump(**changes))[0].tolist()


@given(
    RANDOM,
    st.sampled_from([np.float32, np.float64]),
    st.integers(1, 4),
    st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]),
    TRANSFORMS,
    st.sampled_from([1, 3]),
    st.booleans(),
)
def test_regressor(random, dtype, targets, aggregate, transform, opset, has_base):
    assume(targets > 1 or transform in LONE_COLUMN_TRANSFORMS)
    # ONNX Runtime drops the base value of a target that got no vote.
    voted = (lambda: range(targets)) if has_base else some_of(random, targets)
    assert_agrees(
        "TreeEnsembleRegressor",
        [rows(random, dtype)],
        opset=opset,
        n_targets=targets,
        aggregate_function=aggregate,
        post_transform=transform,
        base_values=eighths(random, targets) if has_base else None,
        **listed_forest(random, "target", voted),
    )


@given(st.data(), RANDOM, NUMBERS, st.integers(3, 5), TRANSFORMS, st.sampled_from([1, 3]))
def test_classifier(data, random, dtype, classes, transform, opset):
    assert_agrees(
        "TreeEnsembleClassifier",
        [rows(random, dtype)],
        opset=opset,
        outputs=2,
        post_transform=transform,
        base_values=data.draw(st.sampled_from([None, eighths(random, classes)])),
        **data.draw(labels(classes, "classlabels_int64s")),
        **listed_forest(random, "class", some_of(random, classes)),
    )


@given(st.data(), RANDOM, st.integers(0, 1), st.sampled_from([-16, 0]), TRANSFORMS)
def test_binary_classifier_with_one_score(data, random, column, low, transform):
    # Beside votes for the second class, ONNX Runtime drops the first one's base value.
    base = data.draw(st.sampled_from([None, eighths(random, 1)])) if column == 0 else None
    assert_agrees(
        "TreeEnsembleClassifier",
        [rows(random, np.float32)],
        outputs=2,
        post_transform=transform,
        base_values=base,
        **data.draw(labels(2, "classlabels_int64s")),
        **listed_forest(random, "class", lambda: [column], low),
    )


@given(RANDOM, st.sampled_from([np.float32, np.float64]), *[st.integers(0, 3)] * 3)
def test_ensemble(random, dtype, last_target, aggregate, transform):
    lists, members = defaultdict(list), []
    for _ in range(random.integers(1, 5)):
        node = root = len(lists["nodes_modes"])
        end = root + 1
        lists["tree_roots"].append(root)
        while node < end:
            mode = int(random.integers(7))
            append(lists, "nodes", modes=mode, splits=random.integers(-2, 3))
            append(lists, "nodes", featureids=int(random.integers(FEATURES)))
            append(lists, "nodes", missing_value_tracks_true=tracks_true(random, [*MODES, 0][mode]))
            if mode == 6:
                members += [*random.choice(range(-2, 4), random.integers(1, 4), False), np.nan]
            for side in ("true", "false"):
                is_leaf = end - root > 5 or random.random() < 0.4
                link = len(lists["leaf_weights"]) if is_leaf else end
                append(lists, "nodes", **{f"{side}nodeids": link, f"{side}leafs": int(is_leaf)})
                if is_leaf:
                    target = int(random.integers(last_target + 1))
                    append(lists, "leaf", targetids=target, weights=eighths(random))
                else:
                    end += 1
            node += 1
    for name, kind in {"nodes_modes": "u1", "nodes_splits": dtype, "leaf_weights": dtype}.items():
        lists[name] = from_array(np.array(lists[name], kind))
    lists["membership_values"] = from_array(np.array(members, dtype)) if members else None
    x = [rows(random, dtype)]
    model = {"opset": 5, "n_targets": last_target + 1, "aggregate_function": aggregate, **lists}
    transform *= last_target > 0  # ONNX Runtime applies none of these to one target.
    # ONNX Runtime swaps the numbers of SOFTMAX and LOGISTIC, and computes them in float32.
    swapped = single("TreeEnsemble", x, domain=ML, post_transform=[0, 2, 1, 3][transform], **model)
    (y,) = run("TreeEnsemble", x, post_transform=transform, **model)
    assert_same(y, ort_dump(*swapped)["y0"], (1e-4, 1e-5))


def test_ensemble_in_half_precision():
    model = {
        "tree_roots": [0],
        "nodes_modes": from_array(np.array([6], np.uint8)),
        "nodes_featureids": [0],
        "nodes_splits": from_array(np.array([np.nan], np.float16)),
        "membership_values": from_array(np.array([0.5, 100, np.nan], np.float16)),
        "nodes_truenodeids": [0],
        "nodes_falsenodeids": [1],
        "nodes_trueleafs": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 1],
        "leaf_weights": from_array(np.array([30, -30], np.float16)),
    }
    x = np.array([[0.5], [1], [100]], np.float16)
    (y,) = run("TreeEnsemble", [x], opset=5, post_transform=2, **model)  # LOGISTIC
    assert_same(y, np.array([[1, 0.5], [0.5, 0], [1, 0.5]], np.float16))


def test_missing_value_follows_its_flag_in_every_mode():
    for mode in MODES:
        modes = {"nodes_modes": [mode, "LEAF", "LEAF"]}
        assert regress(floats([np.nan]), **modes) == [[2]]
        assert regress(floats([np.nan]), nodes_missing_value_tracks_true=[1, 0, 0], **modes) == [
            [1]
        ]


@pytest.mark.parametrize("threshold", [np.nan, np.inf, -np.inf])
def test_odd_thresholds(threshold):
    x = floats([-np.inf], [0], [np.inf])
    for mode in MODES:
        model = stump(nodes_modes=[mode, "LEAF", "LEAF"], nodes_values=[threshold] * 3)
        assert_agrees("TreeEnsembleRegressor", [x], n_targets=1, **model)


def test_double_thresholds(device):
    doubles = {
        "nodes_values_as_tensor": from_array(np.array([0.1, 0, 0])),
        "target_weights_as_tensor": from_array(np.array([1.0, 2.0])),
        "base_values_as_tensor": from_array(np.array([0.5])),
    }
    model = stump(nodes_values=None, target_weights=None, n_targets=1, **doubles)
    assert_agrees("TreeEnsembleRegressor", [np.array([[0.1], [0.1 + 1e-12]])], device, **model)


def test_every_vote_and_base_value_counts():
    """ONNX Runtime keeps one vote of a leaf if there is one target, and no base without a vote."""
    assert regress(floats([1]), votes=[(2, 0, 1.0), (2, 0, 2.0)]) == [[3]]
    assert regress(floats([1]), n_targets=2, base_values=[5.0, 6.0]) == [[7, 6]]


def test_higher_of_two_voted_classes_wins():
    """ONNX Runtime answers 1, whatever the labels, if the second score is positive."""
    votes = [(1, 0, 0.75), (1, 1, 0.25), (2, 0, 0.25), (2, 1, 0.75)]
    model = stump("class", votes, classlabels_int64s=[5, 7], base_values=[1.0, 1.25])
    winners, scores = run("TreeEnsembleClassifier", [floats([-1], [1])], outputs=2, **model)
    assert (winners.tolist(), scores.tolist()) == ([5, 7], [[1.75, 1.5], [1.25, 2]])


def test_nodes_may_have_any_ids_and_order():
    shuffled = {
        "nodes_nodeids": [30, 20, 10],
        "nodes_modes": ["LEAF", "BRANCH_LEQ", "LEAF"],
        "nodes_truenodeids": [0, 10, 0],
        "nodes_falsenodeids": [0, 30, 0],
    }
    assert regress(floats([-1], [1]), votes=[(30, 0, 2.0), (10, 0, 1.0)], **shuffled) == [[1], [2]]


def test_row_counts():
    assert run("TreeEnsembleRegressor", [np.zeros((0, 1))], **stump())[0].shape == (0, 1)
    assert regress(np.array([1], np.int32)) == [[2]]
    x = np.arange(3000, dtype=np.float32)[:, None] % 2
    many_votes = [(1, 0, 1.0)] * 1000  # They make the rows go in several blocks.
    assert regress(x, votes=many_votes) == (1000 * (1 - x)).tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "the nodes of a tree form a cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has node 1 twice"),
        ({"nodes_featureids": [4, 0, 0]}, "feature 4 is out of range"),
        ({"nodes_values": [0.0]}, "node attributes differ in length: 1 and 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown node mode 'BRANCH'"),
        ({"target_ids": [0, 1], "n_targets": 1}, "target 1 is out of range"),
        ({"aggregate_function": "MEDIAN"}, "unknown aggregate_function 'MEDIAN'"),
        ({"nodes_values_as_tensor": from_array(np.zeros(3))}, "both nodes_values and"),
    ],
)
def test_errors(changes, message):
    with pytest.raises(ox.NodeError, match=message):
        regress(floats([1]), **changes)
