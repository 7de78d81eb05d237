import json
import math

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.model import loading
from tests.support.models import chain, failing, floats, looping
from tests.support.runtimes import rewriting, session_for
from tests.sweeping.support import samples, skewed_root


def test_it_finds_the_one_sample_that_overflows_and_debugs_it():
    result = ox.sweep(chain(), samples(), candidate="float16")
    assert [sample.index for sample in result.samples if not sample.ok] == [7]
    worst, node = result.worst[0], result.nodes[0]
    assert (result.ok, worst.index, worst.error, worst.culprit) == (False, 7, math.inf, node.node)
    assert (node.node.name, node.blamed, node.local.worst_sample) == ("head/double", 1, 7)
    assert "12 samples: 11 ok, 1 not ok, 0 failed." in repr(result)
    assert json.loads(result.to_json())["nodes"][0]["local"]["max"] == "inf"
    debugger = result.debug()
    debugger.break_on("mismatch")
    debugger.resume()
    assert (debugger.last.node.name, debugger.values["a"][1]) == ("head/double", math.inf)


def test_the_distribution_is_that_of_single_comparisons():
    options, inputs = {"new_ops": {"Sqrt": skewed_root}}, [[[i]] for i in range(1, 101)]
    root, negate = ox.sweep(chain(), inputs, candidate=options).nodes[:2]
    # The result is off by i/1000 of itself, and an error counts against the larger of the two.
    assert (root.node.op_type, root.blamed, root.local.count) == ("Sqrt", 100, 100)
    assert (root.local.max, root.local.worst_sample) == (pytest.approx(0.1 / 1.1, 1e-4), 99)
    for share in (0.01, 0.5, 0.9, 1):
        error = share / (10 + share)
        assert error * 0.998 <= root.local.quantile(share) <= error * 1.13
    assert (negate.blamed, negate.local.max) == (0, 0)


@pytest.mark.parametrize(
    "sides",
    [
        {"candidate": "ort"},
        {"baseline": ox.OrtDevice()},
        {"baseline": "float64"},
    ],
)
def test_sound_sides_are_ok(sides):
    result = ox.sweep(looping(), [[[1, i], i] for i in range(4)], **sides)
    assert (result.ok, "No culprit" in repr(result)) == (True, True)


def test_two_models_and_a_folder_of_samples(tmp_path):
    other = chain()
    other.graph.initializer[1].float_data[0] = 12
    onnx.save(other, tmp_path / "other.onnx")
    for index, inputs in enumerate(samples()):
        np.savez(tmp_path / f"s{index}.npz", **inputs)
    result = ox.sweep(chain(), tmp_path, candidate=str(tmp_path / "other.onnx"))
    assert [sample.name for sample in result.samples] == [f"s{i}.npz" for i in range(12)]
    assert (result.worst[0].name, result.nodes[0].node.name) == ("s0.npz", "head/shift")
    assert result.debug(11).values["x"].tolist() == [11, 4]


def test_models_and_sessions_are_prepared_once(register, monkeypatch):
    loaded, opened, read = [], [], loading.in_memory
    monkeypatch.setattr(loading, "in_memory", lambda model: loaded.append(model) or read(model))
    register("npu", lambda path: opened.append(path) or session_for(path))
    model = chain()
    assert ox.sweep(model, samples(), candidate="npu").ok
    assert sum(each is model for each in loaded) == 1
    assert len(opened) == 3  # To try the device out, with every value exposed, and unexposed.


def test_a_sample_that_fails_loses_no_other():
    inputs = [{"x": floats(1, 2, 3, 4)}, {"x": floats(1)}, {"z": 1}, "absent.npz", 5, [[4] * 4]]
    result = ox.sweep(failing(), inputs, candidate="ort")
    assert [sample.ok for sample in result.samples] == [True, *[False] * 4, True]
    causes = ("block/bad", "no input 'z'", "No such file", "not int")
    assert all(c in s.failure for c, s in zip(causes, result.failures, strict=True))
    assert (result.nodes[0].node.name, result.nodes[0].blamed) == ("block/bad", 1)
    debugger = result.debug(result.failures[0])
    debugger.resume()
    assert debugger.error.node.name == "block/bad"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError("the disk is gone")])
def test_results_so_far_outlive_ctrl_c_and_a_broken_loader(error):
    def loader():
        yield from samples(3)
        raise error

    with pytest.warns(RuntimeWarning, match="ended early.*(interrupted|disk is gone)"):
        result = ox.sweep(chain(), loader(), candidate="float64")
    assert (len(result.samples), result.ok) == (3, False)


def test_samples_stream_and_the_worst_are_kept_though_a_loader_reuses_its_array():
    def loader():
        x = floats(0)
        for x[0] in range(50, 0, -1):
            yield [x]

    result = ox.sweep(chain(), loader(), candidate={"new_ops": {"Sqrt": skewed_root}})
    assert result.debug(15).values["x"].tolist() == [35]
    with pytest.raises(ox.InputError, match=r"only the 16 worst.*debug\(16, inputs\)"):
        result.debug(16)
    assert result.debug(16, [[34]]).values["x"].tolist() == [34]


@pytest.mark.parametrize(
    ("given", "options", "error", "message"),
    [
        ([[[1]]], {}, ox.InputError, "Give a candidate"),
        ([[[1]]], {"candidate": "tpu"}, ox.DeviceError, "Unknown device"),
        ([[[1]]], {"candidate": {"devcie": "ort"}}, ox.InputError, "Did you mean 'device'"),
        ([[[1]]], {"baseline": "absent.onnx"}, ox.ModelError, "No such file"),
        ([[[1]]], {"candidate": "ort", "executor": 4}, ox.InputError, "get_executor"),
        ([], {"candidate": "ort"}, ox.InputError, "no samples"),
        ({"x": [1]}, {"candidate": "ort"}, ox.InputError, "one set of inputs for each"),
        ("absent", {"candidate": "ort"}, ox.InputError, "Cannot list the samples"),
    ],
)
def test_bad_arguments(given, options, error, message):
    with pytest.raises(error, match=message):
        ox.sweep(chain(), given, **options)


@pytest.mark.parametrize("device", ["fpga", "npu:fp16"])
def test_a_device_is_never_taken_for_a_precision(device, register):
    register(device.partition(":")[0], lambda path, variant="": session_for(path))
    assert ox.sweep(chain(), [[[4]]], candidate=device).ok


def test_notes_that_differ_only_in_their_figures_are_told_once(register):
    def fuse_wrongly(graph):
        if len(graph.node) > 1 and len(graph.output) == 1:
            graph.node[-2].op_type = "Identity"

    register("npu", rewriting(fuse_wrongly))
    assert repr(ox.sweep(chain(), samples(), candidate="npu")).count("Unexposed") == 1


def test_it_says_when_both_sides_give_nan():
    result = ox.sweep(chain(), [[[4]], [[-4]]], candidate="float64")
    assert "Outputs match, but both sides give NaN in 'y'." in repr(result)


def test_a_module_as_the_baseline_shows_the_samples_that_take_another_branch(frozen):
    inputs = [{"x": x} for x in (frozen.quiet, frozen.loud, -frozen.quiet, -frozen.loud)]
    result = ox.sweep(frozen.model, inputs, baseline=frozen.module)
    assert [sample.ok for sample in result.samples] == [True, False, True, False]
    assert repr(result).count(f"In PyTorch, a culprit is at {frozen.line}") == 1
    debugger = result.debug()
    debugger.resume()
    assert debugger.comparison.culprits[0].pytorch.source == frozen.line
    with pytest.raises(ox.InputError, match="pass it as baseline="):
        ox.sweep(frozen.model, inputs, candidate=frozen.module)


def test_a_sample_that_only_the_export_fails_on_has_its_line_too(traced, frozen, tmp_path):
    model = traced.export(module := traced.Rows(), frozen.quiet, tmp_path / "rows.onnx")
    result = ox.sweep(model, [[frozen.quiet], [frozen.quiet[:5]]], baseline=module)
    assert [sample.index for sample in result.failures] == [1]
    assert f"In PyTorch, a culprit is at {traced.line('h = h.view(len(x), 2, 4)')}" in repr(result)


def test_captures_serve_as_samples(frozen, tmp_path):
    captures = [ox.capture(frozen.module, x) for x in (frozen.quiet, frozen.loud)]
    for index, capture in enumerate(captures):
        capture.save(tmp_path / f"{index}.onnxcapture")
    for given in (captures, tmp_path):
        result = ox.sweep(frozen.model, given, baseline=frozen.module)
        assert [(each.ok, each.failure) for each in result.samples] == [(True, ""), (False, "")]
