"""A decoder with one head whose cache, types and inputs can be laid out in many ways."""

import numpy as np
import onnx

WIDTH, VOCABULARY = 8, 20
SIZES = {"b": "batch", "t": "past", "d": WIDTH, "k": 2}
_LAYER = """
    q{n} = MatMul(h{n}, wq{n})  k{n} = MatMul(h{n}, wk{n})  v{n} = MatMul(h{n}, wv{n})
    qc{n} = Mul(q{n}, cos)  qr{n} = MatMul(q{n}, turn)  qs{n} = Mul(qr{n}, sin)
    kc{n} = Mul(k{n}, cos)  kr{n} = MatMul(k{n}, turn)  ks{n} = Mul(kr{n}, sin)
    qq{n} = Add(qc{n}, qs{n})  kk{n} = Add(kc{n}, ks{n})
    ku{n} = Unsqueeze(kk{n}, first)  vu{n} = Unsqueeze(v{n}, first)
    kv{n} = Concat<axis = 0>(ku{n}, vu{n})
    fresh{n} = Einsum<equation = "kbtd->AXES">(kv{n})
    [join_{n}] all{n} = Concat<axis = AXIS>(past_{n}, fresh{n})
    [keep_{n}] present_{n} = Slice(all{n}, oldest, endless, axis)
    both{n} = Einsum<equation = "AXES->kbtd">(all{n})
    keys{n} = Gather(both{n}, zero)  values{n} = Gather(both{n}, one)
    s{n} = Einsum<equation = "bqd,btd->bqt">(qq{n}, keys{n})  m{n} = Where(seen, s{n}, lowest)
    p{n} = Softmax(m{n})  a{n} = MatMul(p{n}, values{n})  h{next} = Add(h{n}, a{n})
"""
_START = """
    sizes = Shape(input_ids)  new = Gather(sizes, one)
    cached = Shape(past_0)  past = Gather(cached, at)  total = Add(past, new)
    rows = Range(past, total, one)  columns = Range(zero, total, one)
    column = Unsqueeze(rows, last)  age = Sub(column, columns)
    before = GreaterOrEqual(age, zero)  near = LessOrEqual(age, window)  causal = And(before, near)
    MASK
    place = Cast<to = 1>(POSITIONS)  places = Unsqueeze(place, last)  angle = Mul(places, rates)
    cos = Cos(angle)  sin = Sin(angle)  h0 = Gather(tokens, input_ids)
"""
_MASK = (
    "real = Cast<to = 9>(attention_mask)  wide = Unsqueeze(real, second)  seen = And(causal, wide)"
)
_LOGITS = {
    "all": ("batch, new", "final = Identity(h2)"),
    "last": ("batch, 1", "final = Gather<axis = 1>(h2, last)"),
    "flat": ("batch", "final = Gather<axis = 1>(h2, back)"),
}


def rotary(
    axes="kbtd", *, mask=True, positions=True, logits="all", window=0, ids="int64", swaps=()
):
    """Return the model. `axes` orders keys and values (k), batch (b), tokens (t) and width (d)."""
    body = _START + "".join(_LAYER.format(n=n, next=n + 1) for n in range(2))
    body += _LOGITS[logits][1] + "  logits = MatMul(final, head)"
    for old, new in swaps:
        body = body.replace(old, new)
    body = body.replace("AXES", axes).replace("AXIS", str(axes.index("t")))
    body = body.replace("MASK", _MASK if mask else "seen = Identity(causal)")
    body = body.replace("POSITIONS", "position_ids" if positions else "rows")
    cache = f"float[{', '.join(str(SIZES[axis]) for axis in axes)}]"
    inputs = [f"{ids}[batch, new] input_ids", f"{cache} past_0", f"{cache} past_1"]
    inputs += [f"{ids}[batch, total] attention_mask"] * mask
    inputs += [f"{ids}[batch, new] position_ids"] * positions
    outputs = [f"float[{_LOGITS[logits][0]}, {VOCABULARY}] logits"]
    outputs += [f"{cache.replace('past', 'kept')} present_{n}" for n in range(2)]
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]>
        rotary ({", ".join(inputs)}) => ({", ".join(outputs)}) {{ {body} }}"""
    )
    random = np.random.default_rng(0)
    shapes = {f"w{part}{n}": (WIDTH, WIDTH) for part in "qkv" for n in range(2)}
    shapes |= {"tokens": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
    floats = {name: random.standard_normal(shape) / 2 for name, shape in shapes.items()}
    floats |= {"turn": np.kron(np.eye(4), [[0, 1], [-1, 0]]), "lowest": -3e38}
    floats |= {"rates": 0.3 ** (np.arange(WIDTH) // 2)}
    weights = {name: np.float32(value) for name, value in floats.items()}
    weights |= {"zero": 0, "one": 1, "six": 6, "back": -1, "window": window or 2**30}
    weights |= {"first": [0], "second": [1], "last": [-1], "oldest": [-window], "endless": [2**30]}
    weights |= {"at": axes.index("t"), "axis": [axes.index("t")]}
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in weights.items() if n in read
    )
    return model


def loop(session, chunks, spoil=lambda step, feeds: {}):
    """Feed each chunk of ids in turn, and yield after each call. The id 0 is padding."""
    inputs = {each.name: each for each in session.get_inputs()}
    dtype = np.dtype(inputs["input_ids"].type[7:-1])
    chunks = [np.atleast_2d(chunk) for chunk in chunks]
    shape, real = inputs["past_0"].shape, chunks[0][:, :0]
    empty = [{"batch": len(real), "past": 0}.get(size, size) for size in shape]
    caches = [np.zeros(empty, np.float32)] * 2
    for step, ids in enumerate(chunks):
        real, new = np.hstack([real, ids != 0]), ids.shape[1]
        feeds = {
            "input_ids": ids.astype(dtype),
            "attention_mask": real[:, -new - caches[0].shape[shape.index("past")] :].astype(dtype),
            "position_ids": np.maximum(real.cumsum(1) - 1, 0)[:, -new:].astype(dtype),
            "past_0": caches[0],
            "past_1": caches[1],
        }
        feeds |= spoil(step, feeds)
        logits, *caches = session.run(None, {name: feeds[name] for name in inputs})
        yield logits
