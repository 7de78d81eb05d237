import numpy as np
import onnx
from onnx import helper

import onnxscope as ox
from tests.view.support import Viewer


def passing(*names, unread=()):
    """A model that takes values of any kind by these names, and hands each on."""
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in names]
    inputs, outputs = ([onnx.ValueInfoProto(name=n + end) for n in names] for end in ("", "_out"))
    inputs += [onnx.ValueInfoProto(name=name) for name in unread]
    graph = helper.make_graph(nodes, "passing", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def inspecting(value):
    """Return a debugger that stands before the node that reads `value` as "x", and its viewer."""
    debugger = ox.debug(passing("x"), {"x": value})
    viewer = Viewer(debugger)
    viewer.send("value", "x")
    return debugger, viewer


def value_of(viewer):
    return viewer.screen["inspector"]["value"]


def copy(viewer, name=None, side="actual", part="all"):
    """Press Copy as the browser does, and return the text."""
    if name:
        viewer.send("value", name)
    copies = value_of(viewer)["copies"]
    viewer.send("copy", text := copies["sides"][side] + copies["parts"][part])
    return text


def cells(layer, title="actual"):
    (heat_map,) = (m for m in layer["maps"] if m["title"] == title)
    return np.frombuffer(heat_map["cells"], heat_map["type"]).reshape(layer["counts"])
