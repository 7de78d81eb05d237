import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.model_container import make_large_model, make_large_tensor_proto

import onnxscope as ox
from tests.support.files import full_disk
from tests.support.models import chain, floats, parse

X = {"x": floats(4, 12)}
Y = [-3, -5]


@pytest.mark.parametrize("suffix", [".onnx", ".json", ".textproto", ".onnxtxt", ""])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_a_file_in_any_format_and_at_any_path(tmp_path, suffix):
    path = tmp_path / f"modèle 1{suffix}"
    onnx.save(chain(), path)
    assert ox.record(path, X)["y"].tolist() == Y
    assert ox.record(str(path), X)["y"].tolist() == Y


@pytest.mark.parametrize("form", ["protobuf", "json", "textproto", "onnxtxt"])
@pytest.mark.parametrize("name", ["model", "model.txt", "model.onnx", "model.pbtxt", "caf\udce9"])
def test_the_content_decides_the_format(tmp_path, form, name):
    onnx.save(chain(), tmp_path / name, form)
    assert ox.record(tmp_path / name, X)["y"].tolist() == Y
    assert ox.backend.run_model(tmp_path / name, X)[0].tolist() == Y


def test_bodies_nested_past_what_protobuf_parses():
    def nested(depth):
        model = parse("g (bool c) => (r) {}")
        graph = model.graph
        for _ in range(depth):
            node = graph.node.add(op_type="If", input=["c"], output=["r"])
            node.attribute.add(name="else_branch", type=5).g.output.add(name="c")
            graph = node.attribute.add(name="then_branch", type=5).g
            graph.output.add(name="r")
        graph.node.add(op_type="Not", input=["c"], output=["r"])
        return model

    assert not ox.record(nested(31).SerializeToString(), [True])["r"]
    assert not ox.record(nested(64), [True])["r"]
    with pytest.raises(ox.ModelError, match="nest deeper than"):
        ox.record(nested(40).SerializeToString())


@pytest.mark.parametrize(
    ("form", "name", "encoding"),
    [
        ("textproto", "MODEL.TEXTPROTO", "utf-8-sig"),
        *((form, "model.txt", "utf-8-sig") for form in ("json", "textproto", "onnxtxt")),
        ("json", "model.json", "utf-16"),
    ],
)
def test_text_as_windows_saves_it(tmp_path, form, name, encoding):
    onnx.save(chain(), path := tmp_path / name, form)
    path.write_text("\n" + path.read_text("utf-8"), encoding, newline="\r\n")
    assert ox.record(path, X)["y"].tolist() == Y


def test_bytes_graph_node_and_function():
    assert ox.record(chain().SerializeToString(), X)["y"].tolist() == Y
    assert ox.record(chain().graph, X)["y"].tolist() == Y
    node = helper.make_node("Add", ["x", "x"], ["y"])
    assert ox.record(node, X)["y"].tolist() == [8, 24]
    function = helper.make_function("f", "f", ["x"], ["y"], [node], [helper.make_opsetid("", 20)])
    assert ox.record(function, X)["y"].tolist() == [8, 24]


def test_the_callers_proto_is_neither_changed_nor_kept():
    model = chain()
    evaluator = ox.Evaluator(model)
    assert model == chain()
    model.Clear()
    assert evaluator.run(None, X)[0].tolist() == Y


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"just some text\n", "truncated, damaged or in another format"),
        (chain().SerializeToString()[:40], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04\x00\x00", "ZIP archive"),
        (b"\x80\x04\x95\x0a", "pickle"),
        (b'\x40\0\0\0\0\0\0\0{"a":{"dtype"', "safetensors"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        ("ir_version: 10".encode("utf-16"), "UTF-16 text. Save it as UTF-8"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x14\x00\x00\x00ORTM", "ONNX Runtime's own format"),
        (onnx.ModelProto(ir_version=10).SerializeToString(), "holds no graph"),
    ],
)
@pytest.mark.parametrize("function", [ox.record, ox.debug, ox.show, ox.Evaluator])
def test_a_file_that_is_no_model(tmp_path, content, cause, function):
    (tmp_path / "wrong.onnx").write_bytes(content)
    with pytest.raises(ox.ModelError, match=rf"wrong\.onnx' is not an ONNX model: .*{cause}"):
        function(tmp_path / "wrong.onnx")


def test_what_is_no_file(tmp_path):
    with pytest.raises(ox.ModelError, match=r"absent\.onnx': No such file"):
        ox.record(tmp_path / "absent.onnx")
    with pytest.raises(ox.ModelError, match="Cannot read the model"):
        ox.record(tmp_path)
    with pytest.raises(ox.ModelError, match="not int"):
        ox.record(7)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("[a] y = Neg(ghost)", r"node a \(Neg\) reads 'ghost', which nothing produces"),
        ("[end] y = Neg(p) [a] p = Neg(q) [a] q = Add(p, x)", "cycle through node a"),
        ("z = Neg(x)", "nothing produces the output 'y'"),
    ],
)
def test_a_graph_that_cannot_run(nodes, cause):
    with pytest.raises(ox.ModelError, match=cause):
        ox.record(parse(f"g (float[1] x) => (float[1] y) {{ {nodes} }}"))


def test_a_weight_that_is_too_short():
    model = chain()
    model.graph.initializer[0].dims.append(5)
    with pytest.raises(ox.ModelError, match="tensor 'two' cannot be read"):
        ox.record(model, X)


def test_damaged_bytes_only_ever_give_our_errors():
    data, random = chain().SerializeToString(), np.random.default_rng(0)
    outcomes = set()
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        try:
            ox.Evaluator(bytes(damaged)).run(None, X)
            outcomes.add("ran")
        except ox.OnnxScopeError as error:
            outcomes.add(type(error).__name__)
    assert {"ran", "ModelError", "InputError"} <= outcomes


@pytest.fixture
def external(tmp_path):
    model = chain()
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    path = tmp_path / "folder/model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_external_weights(external):
    assert ox.record(external, X)["y"].tolist() == Y


def test_external_weights_through_a_cache_of_links(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for number, name in enumerate(("model.onnx", "weights")):
        blob = external.with_name(name).rename(external.with_name(f"blob{number}"))
        (tmp_path / "snapshot" / name).symlink_to(blob)
    assert ox.record(tmp_path / "snapshot/model.onnx", X)["y"].tolist() == Y
    assert ox.backend.run_model(tmp_path / "snapshot/model.onnx", X)[0].tolist() == Y


def test_external_weights_that_are_short_missing_or_elsewhere(external, tmp_path):
    weights = external.with_name("weights")
    with pytest.raises(ox.ModelError, match="pass the model's path"):
        ox.record(external.read_bytes(), X)
    weights.write_bytes(weights.read_bytes()[:6])
    with pytest.raises(ox.ModelError, match="ends at byte 8 of 'weights', which has 6"):
        ox.record(external, X)
    weights.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    with pytest.raises(ox.ModelError, match=r"'weights' is a git-LFS pointer\. Run `git lfs pull`"):
        ox.record(external, X)
    weights.rename(tmp_path / "outside")
    with pytest.raises(ox.ModelError, match="'weights' is missing"):
        ox.record(external, X)
    weights.symlink_to(tmp_path / "outside")
    with pytest.raises(ox.ModelError, match="outside the model's folder"):
        ox.record(external, X)


def test_a_container_with_weights_in_memory():
    model = chain()
    model.graph.initializer[0].CopyFrom(make_large_tensor_proto("#two", "two", 1, ()))
    two = np.array(2, np.float32)
    trace = ox.record(make_large_model(model.graph, {"#two": two}), X)
    two[...] = 0
    assert (trace["y"].tolist(), trace["two"]) == (Y, 2)


def test_a_model_over_2_gb_is_drawn_without_reading_its_weights(tmp_path):
    rows, path = 3 << 20, tmp_path / "model.onnx"
    model = parse("g (int64 row) => (float[256] y) { y = Gather(table, row) }")
    model.graph.initializer.append(make_large_tensor_proto("table", "table", 1, (rows, 256)))
    onnx.save(model, path)
    with (tmp_path / "table").open("wb") as file:  # All but its last row is a hole.
        file.seek((rows - 1) * 1024)
        file.write(np.arange(256, dtype=np.float32).tobytes())
    with full_disk(2**20):
        assert "Gather" in ox.show(path).to_svg()
    with pytest.raises(ox.ModelError, match="exceed the 2 GB"):
        ox.translate(path)

    table, used = model.graph.initializer[0], 1 << 16
    table.dims[0] = used
    table.external_data.add(key="offset", value=str((rows - used) * 1024))
    onnx.save(model, path)
    tracemalloc.start()
    trace = ox.record(path, [-1])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert trace["y"].tolist() == list(range(256))
    assert peak < trace["table"].nbytes / 4


def test_a_model_from_before_opset_imports():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu<consumed_inputs = [0]>(x) }")
    model.ir_version = 2
    del model.opset_import[:]
    assert ox.record(model, X)["y"].tolist() == [4, 12]


def test_an_initializer_listed_as_an_input_is_a_default():
    model = parse("g (float k = {3}, float[2] x) => (float[2] y) { y = Mul(k, x) }")
    evaluator = ox.Evaluator(model)
    assert evaluator.run(None, [X["x"]])[0].tolist() == [12, 36]
    assert evaluator.run(None, [2, X["x"]])[0].tolist() == [8, 24]
