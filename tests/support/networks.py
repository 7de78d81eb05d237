"""Networks of the usual kinds, with random weights, that need no download."""

import numpy as np
from onnx import numpy_helper

from tests.support.models import normal, parse


def convolutional():
    model = parse("""
        convolutional (float[N, 3, 32, 32] image) => (float[N, 10] scores) {
            stem = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, stem_w, stem_b)
            normed = BatchNormalization(stem, gain, shift, mean, variance)
            active = Relu(normed)
            pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(active)
            depthwise = Conv<group = 8, pads = [1, 1, 1, 1]>(pooled, depthwise_w)
            pointwise = Conv(depthwise, pointwise_w)
            joined = Add(pooled, pointwise)
            averaged = GlobalAveragePool(joined)
            features = Flatten(averaged)
            scores = Gemm<transB = 1>(features, head_w) }""")
    _add_weights(
        model,
        stem_w=(8, 3, 3, 3),
        depthwise_w=(8, 1, 3, 3),
        pointwise_w=(8, 8, 1, 1),
        head_w=(10, 8),
        **dict.fromkeys(("stem_b", "gain", "shift", "mean"), (8,)),
    )
    model.graph.initializer.append(numpy_helper.from_array(1 + normal(8) ** 2, "variance"))
    return model, {"image": normal(2, 3, 32, 32)}


def transformer():
    model = parse("""
        transformer (int64[B, T] tokens, bool[B, 1, 1, T] mask) => (float[B, T, 16] hidden)
        <int64[2] heads = {4, 4}, int64[1] rest = {-1}, float hide = {-1e9}> {
            embedded = Gather(table, tokens)
            leading = Shape<end = 2>(embedded)
            split_shape = Concat<axis = 0>(leading, heads)
            merged_shape = Concat<axis = 0>(leading, rest)
            projected = MatMul(embedded, attend_w)
            split = Reshape(projected, split_shape)
            queries = Transpose<perm = [0, 2, 1, 3]>(split)
            keys = Transpose<perm = [0, 2, 3, 1]>(split)
            scores = MatMul(queries, keys)
            masked = Where(mask, scores, hide)
            weights = Softmax(masked)
            attended = MatMul(weights, queries)
            by_token = Transpose<perm = [0, 2, 1, 3]>(attended)
            merged = Reshape(by_token, merged_shape)
            activated = Gelu(merged)
            joined = Add(embedded, activated)
            hidden = LayerNormalization(joined, gain, shift) }""")
    _add_weights(model, table=(50, 16), attend_w=(16, 16), gain=(16,), shift=(16,))
    mask = (np.arange(12) < [[12], [7]]).reshape(2, 1, 1, 12)
    return model, {"tokens": np.arange(24).reshape(2, 12) * 2, "mask": mask}


def hybrid():
    """Its products are large enough for a GPU's tensor cores. tests/data/gpu has its values."""
    model = parse("""
        hybrid (float[1, 32, 4, 8] image) => (float[32, 32] hidden)
        <int64[2] rows = {32, 32}, float root = {48}> {
            stem = Conv<pads = [1, 1, 1, 1]>(image, stem_w, stem_b)
            bent = Tanh(stem)
            tokens = Reshape(bent, rows)
            queries = MatMul(tokens, query_w)
            keys = Gemm<transB = 1>(key_w, tokens, key_b)
            scores = MatMul(queries, keys)
            scaled = Div(scores, root)
            weights = Softmax(scaled)
            attended = MatMul(weights, tokens)
            joined = Add(tokens, attended)
            hidden = LayerNormalization(joined, gain, shift) }""")
    vectors = dict.fromkeys(("stem_b", "key_b", "gain", "shift"), (32,))
    _add_weights(model, stem_w=(32, 32, 3, 3), query_w=(32, 64), key_w=(64, 32), **vectors)
    return model, {"image": normal(1, 32, 4, 8) / 8}


def _add_weights(model, **shapes):
    for seed, (name, shape) in enumerate(shapes.items(), 1):
        model.graph.initializer.append(numpy_helper.from_array(normal(*shape, seed=seed) / 2, name))
