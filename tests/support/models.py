"""Small models, written in ONNX's text syntax."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def parse(text, opset=20, domains=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]>{text}')


def weighted(text, **weights):
    """Parse a graph, which may use ONNX Runtime's own operators, and give it these weights."""
    model = parse(text, 21, ', "com.microsoft": 1')
    tensors = (numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def single(op_type, inputs, *, opset=20, domain="", outputs=1, **attributes):
    """Return a one-node model and its feeds. An input or attribute that is None is omitted.

    `opset` is that of `domain`.
    """
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, name="only", domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for n, v in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
    )
    imports = [helper.make_opsetid(*entry) for entry in {"": 20, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def floats(*values):
    return np.array(values, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def chain():
    """y = -sqrt(2x + 1)"""
    return parse("""
        chain (float[N] x) => (float[N] y) <float two = {2}, float one = {1}> {
            ["head/double"] a = Mul(x, two)
            ["head/shift"] b = Add(a, one)
            ["tail/root"] c = Sqrt(b)
            ["tail/negate"] y = Neg(c)
        }""")


def looping():
    """y = -(|x| * 2^trips), with each iteration's value in `history`."""
    return parse("""
        looping (float[2] x, int64 trips) => (float[2] y, float[N, 2] history) <float two = {2}> {
            [before] start = Abs(x)
            [loop] end, history = Loop(trips, , start) <
                body = body (int64 i, bool go, float[2] v) => (bool go, float[2] w, float[2] kept) {
                    [double] w = Mul(v, two)
                    [keep] kept = Identity(w)
                }>
            [after] y = Neg(end)
        }""")


def branching(p=2):
    """y = -(|x| * p + 3) if c and d, -(|x| * p - 3) if only c, and else -sqrt(|x|)."""
    return parse(f"""
        branching (float[N] x, bool c, bool d) => (float[N] y) <float three = {{3}}> {{
            [before] start = Abs(x)
            [outer] chosen = If(c) <
                then_branch = yes () => (float[N] o) <float p = {{{p}}}> {{
                    [scale] a = Mul(start, p)
                    [inner] o = If(d) <
                        then_branch = up () => (float[N] more) {{
                            [add] shifted = Add(a, three)
                            more = Identity(shifted) }},
                        else_branch = down () => (float[N] less) {{
                            [subtract] shifted = Sub(a, three)
                            less = Identity(shifted) }}> }},
                else_branch = no () => (float[N] root) {{ [root] root = Sqrt(start) }}>
            [after] y = Neg(chosen)
        }}""")


def growing(change="t = SequenceInsert(s, v)"):
    """A loop that changes a sequence with v = x + i. y has its items end to end."""
    return parse(f"""
        growing (float[K] x, int64 trips) => (float[N] y) <int64 zero = {{0}}> {{
            first = SequenceConstruct(x)
            items = Loop(trips, , first) <
                body = body (int64 i, bool go, seq(float[K]) s) => (bool go, seq(float[K]) t) {{
                    f = Cast<to = 1>(i)
                    v = Add(x, f)
                    {change} }}>
            y = ConcatFromSequence<axis = 0>(items)
        }}""")


def counting_up(length):
    nodes = " ".join(f"v{i + 1} = Add(v{i}, one)" for i in range(length))
    return parse(f"g (float[N] v0) => (float[N] v{length}) <float one = {{1}}> {{ {nodes} }}")


def failing():
    """Its second node cannot reshape three elements."""
    return parse("""
        failing (float[N] x) => (float[2, 2] y) <int64[2] shape = {2, 2}> {
            [fine] a = Relu(x)
            ["block/bad"] b = Reshape(a, shape)
            [never] y = Neg(b)
        }""")


HOSTILE = '<img src=x onerror="window.hacked=1"> & \\N "];\x1b[31m\n\u202e'


def hostile():
    """Every name in it is markup, DOT syntax and terminal escapes."""
    model = chain()
    for node in model.graph.node:
        node.name = f"{HOSTILE}/{node.op_type}{HOSTILE}"
    model.graph.name = model.graph.node[1].output[0] = model.graph.node[2].input[0] = HOSTILE
    model.graph.input[0].name = model.graph.node[0].input[0] = f"x{HOSTILE}"
    return model


def cubing():
    """y = -(x + 1)^3, by the operator of the fixture `custom_op_library`."""
    return parse(
        """cubing (float[N] x) => (float[N] y) <float one = {1}> {
            [shift] a = Add(x, one)
            [cube] b = test.custom.Cube(a)
            [negate] y = Neg(b) }""",
        domains=', "test.custom": 1',
    )
