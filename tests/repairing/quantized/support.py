"""Small models, their quantized copies, and a judge that shares no code with the repair."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper, parser
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from tests.support.runtimes import every_node

UINT8 = quantization.QuantType.QUInt8  # With signed weights, products saturate on some processors.


def model(text, seed=0, opset=17, **shapes):
    """Each node is named after its result. The weight `bad` has an outlier that nothing reads."""
    proto = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    rng = np.random.default_rng(seed)
    for name, shape in shapes.items():
        fan_in = shape[0] if len(shape) < 3 else np.prod(shape[1:])
        weight = (rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)
        if name == "bad":
            weight[(0, slice(None)) if len(shape) < 3 else (slice(None), 0)] = 20
        proto.graph.initializer.append(numpy_helper.from_array(weight, name))
    for node in every_node(proto.graph):
        node.name = f"node_{node.output[0]}"
    proto.metadata_props.add(key="licence", value="MIT")
    return proto


def perceptron(seed=0, width=64, opset=17):
    """The first row of `bad` meets only zeros, so its outlier does nothing but widen the scale."""
    proto = model(
        """perceptron (float[N, 32] x) => (float[N, 16] y) {
            a = MatMul(x, first)  b = Relu(a)
            c = MatMul(b, bad)    d = Add(c, bias)  e = Relu(d)
            f = MatMul(e, third)  g = Add(f, b)
            y = MatMul(g, last)
        }""",
        seed,
        opset,
        first=(32, width),
        bad=(width, width),
        bias=(width,),
        third=(width, width),
        last=(width, 16),
    )
    return zeroed(proto, "first", np.s_[:, 0])


def convolutional():
    proto = model(
        """convolutional (float[N, 4, 8, 8] x) => (float[N, 16] y) {
            a = Conv<pads=[1, 1, 1, 1]>(x, first)        b = Relu(a)
            p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)
            c = Conv<pads=[1, 1, 1, 1]>(p, second)       d = Relu(c)
            e = Conv<pads=[1, 1, 1, 1]>(d, bad, bias)    f = Relu(e)
            g = Conv<pads=[1, 1, 1, 1]>(f, third)        h = Add(g, p)  i = Relu(h)
            j = Flatten(i)
            y = Gemm(j, last, offset)
        }""",
        first=(16, 4, 3, 3),
        second=(16, 16, 3, 3),
        bad=(16, 16, 3, 3),
        bias=(16,),
        third=(16, 16, 3, 3),
        last=(256, 16),
        offset=(16,),
    )
    return zeroed(proto, "second", 0)


def zeroed(proto, name, where):
    (tensor,) = (each for each in proto.graph.initializer if each.name == name)
    weight = numpy_helper.to_array(tensor).copy()
    weight[where] = 0
    tensor.CopyFrom(numpy_helper.from_array(weight, name))
    return proto


def inputs(proto, count, seed=0, batch=8):
    rng, sizes = np.random.default_rng(seed), proto.graph.input[0].type.tensor_type.shape.dim
    shape = [size.dim_value or batch for size in sizes]
    return [{"x": rng.standard_normal(shape, np.float32)} for _ in range(count)]


def dynamic(source, target, **options):
    quantization.quantize_dynamic(source, target, weight_type=UINT8, **options)


def static(form, source, target, **options):
    batches = iter(inputs(onnx.load(source), 8, seed=7, batch=32))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    options = {"activation_type": UINT8, "weight_type": UINT8, **options}
    quantization.quantize_static(source, target, Reader(), quant_format=form, **options)


def qdq(source, target, **options):
    static(quantization.QuantFormat.QDQ, source, target, **options)


def qoperator(source, target, **options):
    static(quantization.QuantFormat.QOperator, source, target, **options)


def nbits(source, target, **options):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, is_symmetric=True, **options)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def weight_only(source, target, **options):
    nbits(source, target, quant_format=quantization.QuantFormat.QDQ, **options)


def files(folder, proto, quantize, **options):
    source, target = folder / "model.onnx", folder / "quantized.onnx"
    onnx.save(proto, source)
    quantize(source, target, **options)
    return source, target


def error(path, source, samples):
    """Return the worst relative error in a default session."""
    ours, theirs = ort.InferenceSession(path), ort.InferenceSession(source)
    pairs = ((ours.run(None, each)[0], theirs.run(None, each)[0]) for each in samples)
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)


def saved(result, folder):
    """Save a repair, and check that the file is valid and has nothing unused."""
    result.save(path := folder / "repaired.onnx")
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    read = {name for node in every_node(graph) for name in node.input}
    read |= {output.name for output in graph.output}
    assert {weight.name for weight in graph.initializer} <= read
    assert all(read & set(node.output) for node in graph.node)
    return path
