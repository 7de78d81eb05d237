import json
import zipfile

import numpy as np

import onnxscope as ox
from tests.support.models import parse


def reopened(trace, folder, **options):
    trace.save(folder / "run.onnxtrace", **options)
    return ox.open_trace(folder / "run.onnxtrace")


def varied():
    """A run with a loop, a branch, a function, each kind of value, an override and a failure."""
    model = parse(
        """varied (float[2] x, int64 trips, string[1] word, map(int64, float) scores)
        => (float[3] y) <float two = {2}, int64[1] three = {3}> {
            ["head/call"] a = local.Scale<by = 0.5>(x)
            [loop] end = Loop(trips, , a) <body = body (int64 i, bool go, v) => (bool go, w) {
                [choose] w = If(go) <
                    then_branch = yes () => (doubled) { [double] doubled = Mul(v, two) },
                    else_branch = no () => (same) { same = Identity(v) }> }>
            pair = SequenceConstruct(x, end)
            nothing = Optional<type = float[2]>()
            words = Concat<axis = 0>(word, word)
            narrow = Cast<to = 16>(end)
            lowest = Constant<value_float = -inf>()
            [bad] y = Reshape(end, three) }
        <domain: "local", opset_import: ["": 20]>
        Scale<by>(p) => (q) { k = Constant<value_float: float = @by>() q = Mul(p, k) }""",
        domains=', "local": 1',
    )
    inputs = {"x": [2, -4], "trips": 2, "word": ["é"], "scores": {7: 0.25}}
    return ox.record(model, inputs, overrides={"a": [1, 3]}, seed=5)


def plain(value):
    """Return what is equal only if two values are, down to their types and bits."""
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.tolist() if value.dtype == object else value.tobytes(),
        )
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [*map(plain, value)] if isinstance(value, list) else repr(value)


def contents(trace):
    """Return all that a trace tells through its public interface."""

    def node(n):
        fields = ("id", "name", "op_type", "domain", "inputs", "outputs", "scope", "source")
        return [getattr(n, field) for field in fields], plain(dict(n.attributes))

    def step(s):
        how = s.device, s.kernel, s.note, s.seconds, s.compile_seconds
        frames = [(frame.node.id, frame.iteration) for frame in s.frames]
        return node(s.node), frames, how, plain(dict(s.inputs)), plain(dict(s.outputs))

    return {
        "values": [(name, plain(value)) for name, value in trace.items()],
        "steps": [*map(step, trace.steps)],
        "events": [event.as_dict() for event in trace.events],
        "error": trace.error and (type(trace.error), str(trace.error), trace.error.node.id),
        "about": (trace.device, trace.device_details, trace.notes, repr(trace)),
    }


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        stored = {name: archive.read(name) for name in archive.namelist()}
    return {n: json.loads(data) if n.endswith(".json") else data for n, data in stored.items()}


def rewritten(path, members, method=zipfile.ZIP_STORED):
    """Write an archive whose checksums are sound, whatever it holds."""
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return path
