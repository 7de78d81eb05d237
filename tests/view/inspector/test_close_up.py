import json

import ml_dtypes
import numpy as np
import pytest

from onnxscope.view.inspector.close_up import CloseUp
from onnxscope.view.inspector.viewpoint import Viewpoint
from tests.support.models import normal
from tests.view.inspector.support import cells


def view_of(tensor):
    return Viewpoint().fitted_to(tensor.shape)


def test_the_plane_and_the_numbers_go_through_the_element_in_focus(place):
    actual = np.arange(60, dtype=np.float32).reshape(3, 1, 4, 5, 1)
    expected = actual.copy()
    expected[2, 0, 3, 4] = 50
    view = view_of(actual).focused_on((2, 0, 3, 4, 0))
    shown = CloseUp({"actual": place(actual), "expected": expected}).render(view)
    assert (shown["axes"], shown["index"]) == ([None, 2, 3], [2, 0, 3, 4, 0])
    assert shown["table"]["focus"] == [["actual", "59"], ["expected", "50"], ["difference", "9"]]
    assert shown["table"]["cells"][1] == ["45", "46", "47", "48", "49"]
    difference = cells(shown["picture"]["whole"], "difference")
    assert np.array_equal(difference, (actual - expected)[2, :, :, :, 0])


def test_any_two_axes_make_the_plane(place):
    tensor = normal(3, 4, 5, 6, 7)
    view = view_of(tensor).focused_on((1, 2, 3, 4, 5)).along(3, 0)
    picture = CloseUp({"actual": place(tensor)}).render(view)["picture"]
    assert np.array_equal(cells(picture["whole"])[0], tensor[:, 2, 3, :, 5].T)


def test_the_grid_shows_the_page_of_channels_that_holds_the_focus(place):
    nchw = normal(2, 70, 5, 6)
    nhwc = nchw.transpose(0, 2, 3, 1)
    grid = Viewpoint(shows_channels=True)
    for tensor, view in (
        (nchw, grid.fitted_to(nchw.shape).focused_on((1, 66, 0, 0))),
        (nhwc, grid.fitted_to(nhwc.shape).focused_on((1, 0, 0, 66)).along(1, 2)),
    ):
        picture = CloseUp({"actual": place(tensor)}).render(view)["picture"]
        assert np.array_equal(cells(picture["whole"]), nchw[1, 64:])


def test_zooming_in_gives_single_elements_in_their_own_type(place):
    tensor = 2**62 + np.arange(600 * 700).reshape(600, 700)
    view = view_of(tensor).zoomed_to([[590, 9999], [-5, 20]])
    picture = CloseUp({"actual": place(tensor)}).render(view)["picture"]
    assert min(picture["whole"]["steps"][1:]) > 1
    assert np.array_equal(cells(picture["detail"])[0], tensor[590:, :20])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["NCHW", "NHWC"])
@pytest.mark.parametrize("batch", [slice(None), 0])
def test_an_image_opens_as_its_three_colours(place, order, batch):
    nchw = normal(2, 3, 9, 12)
    tensor = nchw.transpose(order)[batch]
    shown = CloseUp({"actual": place(tensor)}).render(view_of(tensor))
    assert shown["inColour"]
    assert np.array_equal(cells(shown["picture"]["whole"]), nchw[0])
    assert shown["picture"]["whole"]["range"] == [nchw[0].min(), nchw[0].max()]


@pytest.mark.parametrize("shape", [(64, 3, 7, 7), (1, 12, 16, 16), (100, 3)])
def test_other_tensors_are_no_images(shape):
    assert not Viewpoint().fitted_to(shape).in_colour


def test_the_worst_element_has_the_strongest_colour_though_another_is_further_off():
    expected = np.array([1000.0, *[1.0] * 9])
    sides = {"actual": expected + np.array([8, 0, 0.5, *[0] * 7]), "expected": expected}
    shown = CloseUp(sides, worst=(2,)).render(view_of(expected))
    assert shown["picture"]["whole"]["maps"][2]["limit"] == 0.5


@pytest.mark.parametrize("shape", [(2**28,), (2**14, 2**14), (4, 64, 1024, 1024), (2**27, 2)])
def test_a_gigabyte_on_disk_opens_as_a_sample(tmp_path, shape):
    tensor = np.memmap(tmp_path / "weight", np.float32, "w+", shape=shape)
    close_up = CloseUp({"actual": tensor})
    shown = close_up.render(Viewpoint(shows_channels=True).fitted_to(shape))
    assert close_up.summary["sampled"]
    assert shown["picture"]["whole"]["sampled"]
    assert len(shown["picture"]["whole"]["maps"][0]["cells"]) < 150_000


@pytest.mark.parametrize(
    "tensor",
    [
        np.array(np.nan),
        np.full(9, np.inf),
        np.array([1.7e308, -1.7e308] * 5),
        np.array([5e-324, 0] * 5),
        np.array([2**63 - 1, -(2**63)] * 5),
        np.array([2**64 - 1, 0] * 500, np.uint64),
        np.arange(-128, 128).astype(np.int8),
        np.eye(300, dtype=bool),
        np.array([["a", "\x00"]] * 5, object),
        np.array("a", object),
        normal(300, 3).astype(ml_dtypes.bfloat16),
        normal(300, 3).astype(ml_dtypes.float8_e4m3fn),
        np.abs(normal(300, 3)).astype(ml_dtypes.float8_e8m0fnu),
        normal(300, 3).astype(ml_dtypes.float4_e2m1fn),
        np.arange(300).astype(ml_dtypes.uint4),
        np.full(900, 3 + 4j, np.complex64),
    ],
    ids=lambda tensor: f"{tensor.dtype}{tensor.size}",
)
def test_every_type_agrees_with_itself_in_valid_json(place, tensor):
    close_up = CloseUp({"actual": place(tensor), "expected": tensor})
    shown = close_up.render(view_of(tensor))
    json.dumps([close_up.summary, shown], allow_nan=False, default=len)
    focus = dict(shown["table"]["focus"])
    assert focus["actual"] == focus["expected"] == shown["table"]["cells"][0][0]
    if tensor.size > 8 and tensor.dtype != object:
        assert not cells(shown["picture"]["whole"], "difference").any()
