import onnx
import pytest

import onnxscope as ox
from onnxscope.calls.opening import reopened
from tests.support.models import chain
from tests.support.networks import transformer
from tests.trace.file.support import contents, members_of


@pytest.fixture(params=["inline", "external"])
def saved(request, tmp_path):
    """The trace, the model's path and the trace's, each in a folder of its own."""
    (model, feeds), external = transformer(), request.param == "external"
    for folder in ("models", "runs"):
        (tmp_path / "project" / folder).mkdir(parents=True)
    model_path, path = (tmp_path / "project" / n for n in ("models/net.onnx", "runs/a.onnxtrace"))
    onnx.save(model, model_path, save_as_external_data=external, location="net.data")
    (trace := ox.record(model_path, feeds)).save(path, weights="reference")
    return trace, model_path, path


def test_weights_stay_out_of_the_file_and_come_back(saved):
    trace, _, path = saved
    assert trace["table"].tobytes() not in path.read_bytes()
    assert members_of(path)["manifest.json"]["weights"]["path"] == "../models/net.onnx"
    again = ox.open_trace(path)
    assert contents(again) == contents(trace)
    again.save(path)
    assert trace["table"].tobytes() in path.read_bytes()


def test_the_two_can_move_together_or_apart(saved, tmp_path):
    trace, _, _ = saved
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    assert contents(ox.open_trace(moved / "runs/a.onnxtrace")) == contents(trace)
    alone = (moved / "runs/a.onnxtrace").rename(tmp_path / "a.onnxtrace")
    with pytest.raises(ox.InputError, match=r"net\.onnx', which is not there.* model="):
        ox.open_trace(alone)
    assert contents(ox.open_trace(alone, model=moved / "models/net.onnx")) == contents(trace)
    assert contents(ox.open_trace(alone.rename(moved / "models/a.onnxtrace"))) == contents(trace)


def test_a_model_that_has_changed_is_refused(saved):
    _, model_path, path = saved
    onnx.save(chain(), model_path)
    with pytest.raises(ox.InputError, match="which has changed"):
        ox.open_trace(path)


@pytest.mark.parametrize("saved", ["external"], indirect=True)
def test_external_weights_that_have_changed_are_refused_when_read(saved):
    _, model_path, path = saved
    with model_path.with_name("net.data").open("r+b") as file:
        file.write(b"oops")
    with pytest.raises(ox.InputError, match="The weight 'table' has changed"):
        ox.open_trace(path)["table"]


def test_weights_that_the_model_lost_since_the_run_are_embedded(saved):
    trace, model_path, path = saved
    onnx.save(chain(), model_path)
    trace.save(path, weights="reference")
    assert contents(ox.open_trace(path)) == contents(trace)


def test_a_reader_can_be_kept_inside_a_folder(saved):
    trace, _, path = saved
    assert contents(reopened(path, may_read=lambda _: True)) == contents(trace)
    with pytest.raises(ox.InputError, match="is not there"):
        reopened(path, may_read=lambda file: file.parent == path.parent)


def test_a_model_in_memory_has_no_file_to_refer_to(tmp_path):
    with pytest.raises(ox.InputError, match="given as a path"):
        ox.record(chain()).save(tmp_path / "a.onnxtrace", weights="reference")
