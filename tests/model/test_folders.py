import numpy as np
import pytest

import onnxscope as ox
from tests.support.files import exported, in_hub_cache
from tests.support.models import normal

BLOB = "2b" * 32


@pytest.mark.parametrize("shared", [(), ("m.onnx",), ("m.data",), ("m.onnx", "m.data")])
def test_a_model_in_the_hub_cache_opens_also_through_the_users_own_links(tmp_path, shared):
    model = in_hub_cache(tmp_path / "hub", shared)
    (tmp_path / "work").mkdir()
    (tmp_path / "work/link.onnx").symlink_to(model)
    (tmp_path / "work/folder").symlink_to(model.parent)
    for path in (model, tmp_path / "work/link.onnx", tmp_path / "work/folder/m.onnx"):
        assert np.array_equal(ox.record(path)["w"], normal(256, 256))


@pytest.mark.parametrize(
    "location",
    ["../../../blobs/" + BLOB, "../../../../blobs/2b/" + BLOB, "{hub}/blobs/2b/" + BLOB],
)
def test_a_model_may_not_name_a_blob_itself(tmp_path, location):
    with pytest.raises(ox.ModelError, match="outside the model's folder"):
        ox.record(in_hub_cache(tmp_path, location=location.format(hub=tmp_path)))


@pytest.mark.parametrize("link", ["snapshots/abc/onnx/m.data", f"blobs/{BLOB}"])
def test_a_link_may_not_lead_out_of_the_blobs(tmp_path, link):
    model, link = in_hub_cache(tmp_path / "hub"), tmp_path / "hub/models--org--m" / link
    link.unlink()
    link.symlink_to(exported(tmp_path / "hub/private").with_name("m.data"))
    with pytest.raises(ox.ModelError, match="outside the model's folder"):
        ox.record(model)


def test_weights_that_link_to_themselves_are_missing(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ox.ModelError, match="'loop' is missing"):
        ox.record(exported(tmp_path, location="loop"))
