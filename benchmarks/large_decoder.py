"""A 4-bit decoder with random weights, laid out as onnxruntime-genai exports Llama 3.2 1B."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH, INNER, LAYERS = 128_256, 2048, 8192, 16
HEADS, KEY_HEADS, HEAD_SIZE, LONGEST, BLOCK = 32, 8, 64, 8192, 32
_MICROSOFT = "com.microsoft"


class _Builder:
    """Collects nodes, and writes each weight to the data file as soon as it is drawn."""

    def __init__(self, data: Path) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._data, self._random = data, np.random.default_rng(0)
        data.write_bytes(b"")

    def node(self, op: str, name: str, *inputs: str, outputs: Any = (), **settings: Any) -> str:
        outputs = outputs or [f"{name}/output_0"]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **settings))
        return str(outputs[0])

    def constant(self, name: str, value: Any) -> str:
        return self.node("Constant", name, value=numpy_helper.from_array(np.array(value)))

    def weight(self, name: str, array: Any) -> str:
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=code, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        with self._data.open("ab") as file:
            place = {"location": self._data.name, "offset": file.tell(), "length": array.nbytes}
            array.tofile(file)
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(tensor)
        return name

    def gain(self, name: str) -> str:
        return self.weight(name, self._random.uniform(0.5, 1.5, WIDTH).astype(np.float32))

    def quantized(self, name: str, inputs: int, outputs: int) -> tuple[str, str]:
        """Return codes and scales. Those have either sign, and keep the size of what they weigh."""
        shape = (outputs, inputs // BLOCK)
        codes = np.frombuffer(self._random.bytes(outputs * inputs // 2), np.uint8)
        scales = self._random.normal(0, 0.2 / inputs**0.5, shape).astype(np.float32)
        packed = self.weight(f"{name}.weight_Q4", codes.reshape((*shape, BLOCK // 2)))
        return packed, self.weight(f"{name}.weight_scales", scales)

    def product(self, name: str, x: str, inputs: int, outputs: int) -> str:
        weights = self.quantized(name, inputs, outputs)
        return self.node("MatMulNBits", name, x, *weights, **_packing(inputs, outputs))

    def norm(self, name: str, x: str, skip: str) -> tuple[str, str]:
        """Return the normalised sum, and the sum."""
        outputs = [f"{name}/output_0", "", "", f"{name}/output_3"]
        op, gain = "SkipSimplifiedLayerNormalization", self.gain(f"{name}.weight")
        self.node(op, name, x, skip, gain, outputs=outputs, domain=_MICROSOFT, epsilon=1e-5)
        return outputs[0], outputs[3]

    def layer(self, number: int, x: str, residual: str, lengths: list[str]) -> tuple[str, str]:
        at, parts = f"/layers.{number}", [f"{number}.key", f"{number}.value"]
        qkv = self.product(f"{at}/attn/qkv_proj", x, WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD_SIZE)
        past = [f"past_key_values.{part}" for part in parts]
        mixed = self.node(
            "GroupQueryAttention",
            f"{at}/attn/attention",
            *(qkv, "", "", *past, *lengths, "cos_cache", "sin_cache"),
            outputs=[f"{at}/attn/attention/output_0", *(f"present.{part}" for part in parts)],
            domain=_MICROSOFT,
            num_heads=HEADS,
            kv_num_heads=KEY_HEADS,
            scale=HEAD_SIZE**-0.5,
            do_rotary=1,
        )
        attended = self.product(f"{at}/attn/o_proj", mixed, WIDTH, WIDTH)
        x, residual = self.norm(f"{at}/post_attention_layernorm", residual, attended)
        gate, up = (self.product(f"{at}/mlp/{n}_proj", x, WIDTH, INNER) for n in ("gate", "up"))
        opened = self.node("Sigmoid", f"{at}/mlp/act_fn/Sigmoid", gate)
        active = self.node("Mul", f"{at}/mlp/act_fn/Mul", gate, opened)
        gated = self.node("Mul", f"{at}/mlp/Mul", active, up)
        down = self.product(f"{at}/mlp/down_proj", gated, INNER, WIDTH)
        return self.norm(f"/layers.{number + 1}/input_layernorm", residual, down)

    def lengths(self) -> list[str]:
        """Return each entry's last position, and the total length."""
        ones = self.constant("/constants/[1]", [1])
        real = self.node("ReduceSum", "/mask/ReduceSum", "attention_mask", ones, keepdims=0)
        last = self.node("Sub", "/mask/Sub", real, ones)
        shape = self.node("Shape", "/mask/Shape", "attention_mask")
        total = self.node("Gather", "/mask/Gather", shape, self.constant("/constants/1", 1))
        return [self.node("Cast", f"{x}/Cast", x, to=TensorProto.INT32) for x in (last, total)]


def _packing(inputs: int, outputs: int) -> dict[str, Any]:
    sizes = {"K": inputs, "N": outputs, "bits": 4, "block_size": BLOCK}
    return {"domain": _MICROSOFT, "accuracy_level": 4, **sizes}


def build(folder: Path) -> Path:
    """Write the model, which takes 775 MB, and return its path."""
    builder = _Builder(folder / "model.onnx.data")
    angles = np.arange(LONGEST)[:, None] * 500_000.0 ** -np.arange(0, 1, 2 / HEAD_SIZE)
    builder.weight("cos_cache", np.cos(angles).astype(np.float32))
    builder.weight("sin_cache", np.sin(angles).astype(np.float32))
    lengths, (codes, scales) = builder.lengths(), builder.quantized("lm_head", WIDTH, VOCABULARY)
    rows = builder.constant("/constants/rows", [VOCABULARY, WIDTH // 2])
    residual = builder.node(
        "GatherBlockQuantized",
        "/embed_tokens/Gather",
        *(builder.node("Reshape", "/embed_tokens/Reshape", codes, rows), "input_ids", scales),
        domain=_MICROSOFT,
        bits=4,
        block_size=BLOCK,
    )
    norm = "/layers.0/input_layernorm"
    gain = builder.gain(f"{norm}.weight")
    x = builder.node("SimplifiedLayerNormalization", norm, residual, gain, epsilon=1e-5, axis=-1)
    for number in range(LAYERS):
        x, residual = builder.layer(number, x, residual, lengths)
    head = _packing(WIDTH, VOCABULARY)
    builder.node("MatMulNBits", "/lm_head", x, codes, scales, outputs=["logits"], **head)

    declared, caches = helper.make_tensor_value_info, _caches()
    inputs = [
        declared("input_ids", TensorProto.INT64, ["batch", "new"]),
        declared("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *(declared(f"past_key_values.{n}", TensorProto.FLOAT, _shape("past")) for n in caches),
    ]
    outputs = [
        declared("logits", TensorProto.FLOAT, ["batch", "new", VOCABULARY]),
        *(declared(f"present.{n}", TensorProto.FLOAT, _shape("total")) for n in caches),
    ]
    graph = helper.make_graph(builder.nodes, "main_graph", inputs, outputs, builder.weights)
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid(_MICROSOFT, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def step_inputs(past: int) -> dict[str, Any]:
    """Return the inputs for one new token, after so many in random caches."""
    random, shape = np.random.default_rng(1), (1, KEY_HEADS, past, HEAD_SIZE)
    caches = {f"past_key_values.{n}": random.standard_normal(shape, np.float32) for n in _caches()}
    mask = np.ones((1, past + 1), np.int64)
    return {"input_ids": np.array([[1234]]), "attention_mask": mask, **caches}


def _caches() -> list[str]:
    return [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


def _shape(length: str) -> list[int | str]:
    return ["batch", KEY_HEADS, length, HEAD_SIZE]
