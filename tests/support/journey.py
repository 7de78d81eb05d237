"""The two ends of a run that travels, as scripts for separate processes in one folder."""

RECORD = """
import onnxscope as ox, onnxscope.example as example
ox.record(example.MODEL, example.INPUTS).save("half.onnxtrace")
ox.record(example.MODEL, example.INPUTS, precision="float32").save("full.onnxtrace")"""

LOOK = """
import onnxscope as ox
debugger = ox.debug(ox.open_trace("half.onnxtrace"), expected="full.onnxtrace")
debugger.break_on("mismatch")
debugger.resume()
comparison = ox.compare("half.onnxtrace", "full.onnxtrace")
(culprit,) = comparison.culprits
print(debugger.last.node.name, culprit.node.name)"""
