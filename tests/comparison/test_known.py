"""Each known difference is real and is named, and a plain use of the same operator is neither."""

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper
from onnx.numpy_helper import from_array

import onnxscope as ox
from benchmarks.ort_dumps import plain_session
from onnxscope.comparison.known import _KNOWN, known_difference
from onnxscope.model.loading import load
from onnxscope.ops.registry import ML
from tests.support.models import floats, normal, parse, single
from tests.support.oracle import assert_same

NAN, INF, LOWEST = np.nan, np.inf, np.finfo(np.float32).min
ONE, RAMP = floats(1), floats([[1, 2, 3, 4, 5, 6]])
NARROW = (
    TensorProto.FLOAT8E4M3FN,
    TensorProto.FLOAT8E4M3FNUZ,
    TensorProto.FLOAT8E5M2,
    TensorProto.INT4,
)
E4M3, E4M3_FNUZ, E5M2, INT4 = NARROW


def ints(*values):
    return np.array(values, np.int64)


def texts(*values):
    return np.array(values, object)


def case(words, op_type, inputs, plain, **options):
    """`plain` makes it a plain use: it replaces operands by position, and options by name."""
    others = [plain.get(position, operand) for position, operand in enumerate(inputs)]
    changes = {name: value for name, value in plain.items() if isinstance(name, str)}
    models = single(op_type, inputs, **options), single(op_type, others, **options | changes)
    if options.get("to") in NARROW:  # ONNX Runtime cannot hand these to Python.
        for model, _ in models:
            model.graph.node.append(helper.make_node("Cast", ["y0"], ["wide"], to=1))
            model.graph.output[0].CopyFrom(ValueInfoProto(name="wide"))
    return pytest.param(words, *models, id=f"{op_type}: {words}")


def loop(condition):
    return parse(f"""g (int64 trips, float x) => (float y) {{
        y = Loop(trips, , x) <body = b (int64 i, bool go, float v) => (bool on, float w) {{
            on = {condition}
            w = Add(v, v)
        }}>
    }}"""), {"trips": np.array(3), "x": np.array(1, np.float32)}


def stump(prefix, **changes):
    """Leaf 1 if x <= 0, else leaf 2."""
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3, "values": [0.0] * 3}
    nodes |= {
        "modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "truenodeids": [1, 0, 0],
        "falsenodeids": [2, 0, 0],
    }
    votes = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.25, 0.75]}
    return (
        {f"nodes_{name}": value for name, value in nodes.items()}
        | {f"{prefix}_{name}": value for name, value in votes.items()}
        | {"domain": ML, "opset": 3, **changes}
    )


ML1 = {"domain": ML, "opset": 1}
MICROSOFT = {"domain": "com.microsoft", "opset": 1}
SIGNS = [floats([-1], [1])]
ENSEMBLE = {
    "domain": ML,
    "opset": 5,
    "n_targets": 2,
    "tree_roots": [0],
    "nodes_modes": from_array(np.zeros(1, np.uint8)),
    "nodes_featureids": [0],
    "nodes_splits": from_array(floats(0)),
    "nodes_truenodeids": [0],
    "nodes_falsenodeids": [1],
    "nodes_trueleafs": [1],
    "nodes_falseleafs": [1],
    "leaf_targetids": [0, 1],
    "leaf_weights": from_array(floats(1, 2)),
}
QKV = [normal(1, 1, 2, 4, seed=seed) for seed in range(3)]
NBITS = [normal(1, 32), np.full((1, 2, 8), 0x53, np.uint8), floats([1, 2]), np.uint8([[0x21]])]
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
IMAGE = normal(1, 1, 4, 4)
BYTES = np.random.default_rng(0).integers(0, 256, (1, 1, 6, 6), np.uint8)

DIFFERENCES = [
    *(
        case("NaN at −∞", op, [floats(-INF)], {0: ONE}, opset=24)
        for op in ("Gelu", "HardSwish", "Mish", "Swish")
    ),
    case("NaN at ±∞", "Softsign", [floats(INF)], {0: ONE}),
    case("bound", "Clip", [ONE, np.float32(NAN)], {1: np.float32(2)}),
    case("drops NaN", "DynamicQuantizeLinear", [floats(1, NAN, 2)], {0: ONE}, outputs=3),
    case("drops NaN", "MaxPool", [floats([[1, NAN, 2, 3]])], {0: RAMP}, kernel_shape=[2]),
    *(case("drops NaN", op, [floats(1, NAN, 2)], {0: ONE}) for op in ("ReduceMax", "ReduceMin")),
    case(
        "drops NaN",
        "ScatterElements",
        [floats(NAN), ints(0), ONE],
        {"reduction": "add"},
        reduction="max",
    ),
    case("drops NaN", "ScatterND", [floats(NAN), ints([0]), ONE], {0: ONE}, reduction="min"),
    case("lowest finite", "MaxPool", [floats([[-INF, -INF]])], {0: RAMP}, kernel_shape=[2]),
    case("digits", "Pow", [ints(3), ints(39)], {1: ints(30)}),
    case("digits", "Shrink", [ints(2**24 + 1)], {0: ints(99)}),
    *(
        case("digits", op, [ints(2**60 + 1, 5)], {0: ints(2**40 + 1, 5)})
        for op in ("ReduceMean", "ReduceSum")
    ),
    case("digits", "ReduceLogSumExp", [ints(5, 4, 4, 4, 4, 4)], {0: RAMP}),
    case("largest value", "Cast", [floats(INF)], {0: floats(1e9)}, to=E4M3_FNUZ, opset=21),
    case("just past", "Cast", [floats(490)], {0: floats(1e4)}, to=E4M3, saturate=0),
    case("just past", "Cast", [floats(62000)], {"saturate": 1}, to=E5M2, saturate=0),
    case("ties", "Cast", [floats(2.5)], {0: floats(1.5, 2.4)}, to=INT4, opset=21),
    case("start of a text", "Cast", [texts("3abc")], {0: texts("3e2")}, to=TensorProto.FLOAT),
    case("start of a text", "CastLike", [texts("3e2"), ints()], {0: texts("3")}),
    case("first string", "Gather", [texts(["a", "b"]), ints(0)], {"axis": -1}),
    case("scalar", "NonZero", [np.float32(1)], {0: ONE}),
    case("backwards", "Slice", [RAMP, ints(3), ints(2**63 - 1), ints(2), ints(-1)], {4: ints(1)}),
    case("keepdims", "SplitToSequence", [ONE, np.array(2)], {"keepdims": 1}, keepdims=0),
    case("from the back", "OneHot", [ints(-1), ints(3), floats(0, 1)], {"opset": 11}, opset=9),
    case("merges NaN", "Unique", [floats(1, NAN, 2)], {0: floats(2, 1, 2)}),
    case("order", "TopK", [normal(50), ints(20)], {"sorted": 1}, sorted=0, outputs=2),
    pytest.param("condition", loop("Less(v, v)"), loop("Identity(go)"), id="Loop"),
    case(
        "dilations",
        "MaxPool",
        [RAMP],
        {"dilations": [1]},
        kernel_shape=[2],
        dilations=[2],
        auto_pad="SAME_UPPER",
    ),
    case(
        "shifts",
        "Conv",
        [RAMP, floats([[1]])],
        {"strides": [3]},
        strides=[6],
        auto_pad="SAME_UPPER",
    ),
    case(
        "shifts",
        "AveragePool",
        [RAMP],
        {"strides": [2]},
        strides=[3],
        kernel_shape=[1],
        auto_pad="SAME_UPPER",
    ),
    case(
        "overhang",
        "AveragePool",
        [RAMP],
        {"dilations": [1]},
        kernel_shape=[2],
        strides=[2],
        dilations=[2],
        ceil_mode=1,
        count_include_pad=1,
    ),
    case(
        "mixes", "Col2Im", [normal(1, 4, 1), ints(3), ints(2)], {0: normal(1, 2, 1)}, dilations=[2]
    ),
    case(
        "crop",
        "Resize",
        [normal(4, 4), floats(0.2, 0, 0.8, 1), None, ints(4, 8)],
        {3: ints(3, 4)},
        **CROP,
    ),
    case(
        "aspect",
        "Resize",
        [IMAGE, None, None, ints(2, 8)],
        {"axes": [2, 3]},
        axes=[-2, -1],
        keep_aspect_ratio_policy="not_larger",
    ),
    case(
        "off by 1",
        "Resize",
        [BYTES, None, None, ints(1, 1, 12, 12)],
        {"antialias": 0},
        antialias=1,
        mode="linear",
    ),
    case("left edge", "GridSample", [IMAGE, floats([[[NAN, 0]]])], {1: floats([[[0.3, 0]]])}),
    case(
        "saved_var",
        "BatchNormalization",
        [floats([0], [4]), *[ONE] * 4],
        {"outputs": 1},
        opset=9,
        outputs=5,
    ),
    case("constant", "MeanVarianceNormalization", [np.ones_like(IMAGE)], {0: IMAGE}),
    case("mask", "Dropout", [ONE], {"opset": 12}, opset=10, outputs=2),
    case(
        "parameters",
        "RNN",
        [floats([[0.5]]), *[floats([[1]])] * 2],
        {"activation_alpha": [1.0]},
        hidden_size=1,
        activations=["ThresholdedRelu"],
    ),
    case(
        "spectrum", "DFT", [normal(1, 5, 2), np.array(4)], {1: np.array(8)}, inverse=1, onesided=1
    ),
    case(
        "every new key",
        "Attention",
        [normal(1, 1, 1, 4), *QKV[1:], None, *QKV[:2]],
        {0: QKV[0]},
        opset=23,
        outputs=3,
        is_causal=1,
    ),
    case(
        "row masked",
        "Attention",
        [*QKV, floats([LOWEST, LOWEST], [0, 0])],
        {3: floats([0, LOWEST], [0, 0])},
        opset=23,
    ),
    case(
        "hidden score",
        "Attention",
        QKV,
        {"qk_matmul_output_mode": 3},
        opset=23,
        outputs=4,
        is_causal=1,
        qk_matmul_output_mode=2,
    ),
    case("softcap", "Attention", QKV, {"softcap": 0.5}, opset=23, softcap=-0.5),
    case(
        "g_idx",
        "MatMulNBits",
        [*NBITS, np.arange(32, dtype=np.int32) % 2],
        {4: None},
        K=32,
        N=1,
        bits=4,
        block_size=16,
        **MICROSOFT,
    ),
    case(
        "ignores use_sparse_mixer",
        "MoE",
        [floats([1, 2]), floats([1, 2, 3]), normal(3, 2, 2), None, normal(3, 2, 2, seed=1)],
        {"use_sparse_mixer": 0},
        k=2,
        use_sparse_mixer=1,
        **MICROSOFT,
    ),
    case(
        "normalizes the routing weights",
        "QMoE",
        [
            floats([1, 2]),
            floats([1, 2]),
            *[np.full((2, 2, 1), 0xAB, np.uint8), floats([1, 2], [3, 4]), None] * 2,
        ],
        {"normalize_routing_weights": 1},
        **MICROSOFT,
    ),
    case(
        "ignores post_transform",
        "SVMRegressor",
        SIGNS,
        {"post_transform": "NONE"},
        coefficients=[1.0],
        rho=[0.0],
        kernel_params=[0.0] * 3,
        post_transform="LOGISTIC",
        **ML1,
    ),
    case(
        "one target",
        "LinearRegressor",
        SIGNS,
        {"targets": 2, "coefficients": [1.0, 2.0]},
        coefficients=[1.0],
        post_transform="LOGISTIC",
        **ML1,
    ),
    case("swaps", "TreeEnsemble", SIGNS, {"post_transform": 3}, post_transform=1, **ENSEMBLE),
    case(
        "BRANCH_NEQ",
        "TreeEnsembleRegressor",
        [floats([NAN])],
        {"nodes_missing_value_tracks_true": [1, 0, 0]},
        **stump("target", n_targets=1, nodes_modes=["BRANCH_NEQ", "LEAF", "LEAF"]),
    ),
    case(
        "one vote",
        "TreeEnsembleRegressor",
        SIGNS,
        {"target_nodeids": [1, 2]},
        **stump("target", n_targets=1, target_nodeids=[2, 2]),
    ),
    case(
        "base value",
        "TreeEnsembleRegressor",
        SIGNS,
        {"base_values": [5.0, 0.0]},
        **stump("target", n_targets=2, base_values=[5.0, 6.0]),
    ),
    case(
        "lower score",
        "TreeEnsembleClassifier",
        SIGNS,
        {"class_ids": [0, 0], "class_nodeids": [1, 2]},
        outputs=2,
        **stump("class", classlabels_int64s=[0, 1], class_nodeids=[2, 2], class_ids=[1, 0]),
    ),
    case(
        "lower score",
        "SVMClassifier",
        SIGNS,
        {"classlabels_ints": [5, 7, 9], "coefficients": [1.0, -1.0, 0.5]},
        outputs=2,
        classlabels_ints=[5, 7],
        coefficients=[1.0, -1.0],
        rho=[0.0],
        kernel_params=[0.0] * 3,
        **ML1,
    ),
    case(
        "half of the scores",
        "LinearClassifier",
        [floats([0.9], [0.2])],
        {"post_transform": "NONE"},
        outputs=2,
        classlabels_ints=[4, 2],
        coefficients=[1.0],
        intercepts=[0.0],
        post_transform="PROBIT",
        **ML1,
    ),
    case(
        "NaN",
        "LabelEncoder",
        [floats(NAN)],
        {"opset": 4},
        domain=ML,
        opset=2,
        keys_floats=[NAN],
        values_int64s=[1],
    ),
    case(
        "repeated",
        "LabelEncoder",
        [ints(1)],
        {"opset": 2},
        domain=ML,
        opset=4,
        keys_int64s=[1, 1],
        values_int64s=[1, 2],
    ),
    case(
        "axis 1",
        "Scaler",
        [normal(1, 2, 3)],
        {0: normal(3, 2)},
        offset=[1.0, 2.0],
        scale=[1.0, 1.0],
        **ML1,
    ),
    case(
        "axis 1",
        "Imputer",
        [np.zeros((1, 3, 2), np.int64)],
        {0: ints([0, 0])},
        imputed_value_int64s=[7, 8],
        replaced_value_int64=0,
        **ML1,
    ),
    case("spaces", "StringSplit", [texts("a\tb")], {0: texts("a b")}, outputs=2),
]

FULL, HALF = (np.full((2, 2), limit, np.int8) for limit in (127, 63))
UNSIGNED, ZERO = np.full((2, 2), 255, np.uint8), np.uint8(0)
GROUP_QUERY = [*[normal(1, 2, 8)] * 3, None, None, np.int32([1]), np.int32(2), *[None] * 9]
# What ONNX Runtime gives here depends on the processor, or on what was in memory.
UNRELIABLE = [
    case("AVX2", "MatMulInteger", [UNSIGNED, FULL], {1: HALF}),
    case(
        "AVX2",
        "QLinearMatMul",
        [UNSIGNED, ONE, ZERO, FULL, ONE, np.int8(0), ONE * 300, ZERO],
        {3: HALF},
    ),
    case(
        "uninitialised",
        "GroupQueryAttention",
        [*GROUP_QUERY, np.int32([1])],
        {16: None},
        num_heads=1,
        kv_num_heads=1,
        outputs=3,
        **MICROSOFT,
    ),
]


def sentence(model, feeds):
    return known_difference(load(model).graph.nodes[0], feeds)


def agree(model, feeds):
    """Whether we give what ONNX Runtime gives."""
    theirs = plain_session(model).run(None, feeds)
    try:
        assert_same(ox.Evaluator(model).run(None, feeds), theirs)
    except (AssertionError, ox.NodeError):
        return False
    return True


@pytest.mark.parametrize(("words", "odd", "plain"), DIFFERENCES)
def test_the_two_really_differ(words, odd, plain):
    assert not agree(*odd)


@pytest.mark.parametrize(("words", "odd", "plain"), DIFFERENCES + UNRELIABLE)
def test_only_the_odd_use_gets_a_sentence(words, odd, plain):
    assert sentence(*odd).startswith("ONNX Runtime is known to differ here: ")
    assert words in sentence(*odd)
    assert agree(*plain)
    assert sentence(*plain) == ""


def test_every_bernoulli_differs():
    certain = single("Bernoulli", [floats(0, 1)])
    assert not agree(*certain)
    assert "1 − p" in sentence(*certain)


def test_every_row_has_a_case():
    uses = [each.values[1] for each in DIFFERENCES + UNRELIABLE] + [single("Bernoulli", [ONE])]
    given = {sentence(*use).removesuffix(".").partition(": ")[2] for use in uses}
    assert given == {behaviour for _, behaviour, _ in _KNOWN}


@pytest.mark.parametrize("value", [None, [], {}, floats(), texts("a"), np.array(True), ints(0)])
def test_operands_of_any_kind_raise_nothing(value):
    for each in DIFFERENCES + UNRELIABLE:
        model, feeds = each.values[1]
        for reads in ({}, dict.fromkeys(feeds, value), *({**feeds, n: value} for n in feeds)):
            assert isinstance(sentence(model, reads), str)


def test_no_node_of_a_real_model_gets_a_sentence(real_model):
    trace = ox.record(*real_model("minilm"))
    for step in trace.steps:
        assert known_difference(step.node, {name: trace[name] for name in step.node.reads}) == ""
