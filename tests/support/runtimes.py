"""Other runtimes for tests: ONNX Runtime, made to refuse or to spoil some nodes."""

import onnx
import onnxruntime

from onnxscope.runtime.backend import Backend


def picky(refused, error):
    """Return what opens a model, and raises the error if the model has that operator."""

    def open_session(path):
        if refused in {node.op_type for node in onnx.load(path).graph.node}:
            raise error
        return session_for(path)

    return open_session


def rewriting(rewrite):
    """Return what opens a model after `rewrite(graph)` has changed it."""

    def open_session(path):
        model = onnx.load(path)
        rewrite(model.graph)
        return session_for(model.SerializeToString())

    return open_session


def every_node(graph):
    """Yield the nodes of a `GraphProto`, with those of its bodies."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from every_node(attribute.g)


def session_for(model):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def before_each_call(monkeypatch, spy):
    """Have `spy(node, operands)` called whenever the interpreter is about to call a kernel."""
    bind = Backend.bind

    def spying(self, node, operands, rounds=True):
        spy(node, operands)
        return bind(self, node, operands, rounds)

    monkeypatch.setattr(Backend, "bind", spying)
