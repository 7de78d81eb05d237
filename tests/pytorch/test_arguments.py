"""An export's inputs as the arguments of its module, as a sweep calls it."""

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.pytorch.capturing import capture_with
from tests.pytorch.support import assert_same


@pytest.mark.parametrize(
    ("forward", "feeds", "expected"),
    [
        (lambda self, a, b: a, "b a", {"b": 0, "a": 1}),
        (lambda self, a, b: a, "p q", {"a": 0, "b": 1}),
        (lambda self, a, b, c=None: a, "q a", {"b": 0, "a": 1}),
        (lambda self, a, b=None, c=None: a, "p c", {"a": 0, "c": 1}),
        (lambda self, a, /, b: a, "b a", {"b": 0, "a": 1}),
        (lambda self, a, *, b: a, "p q", {"a": 0, "b": 1}),
        (lambda self, *args: args, "p args", {"args.0": 0, "args.1": 1}),
        (lambda self, a, **more: a, "a q", {"a": 0, "q": 1}),
    ],
)
def test_by_name_and_then_in_order(module_of, forward, feeds, expected):
    feeds = {name: np.array(place) for place, name in enumerate(feeds.split())}
    assert capture_with(module_of(forward), feeds, None).inputs == expected


def test_the_users_names(module_of):
    feeds = {"p": np.array(0), "q": np.array(1)}
    assert capture_with(module_of(lambda self, a, b: a), feeds, {"a": "q"}).inputs == {
        "a": 1,
        "b": 0,
    }


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_scripted_module_has_names_too(torch, nn):
    module = torch.jit.script(nn.Bilinear(1, 1, 1))
    feeds = {"input2": np.float32([2]), "input1": np.float32([1])}
    assert capture_with(module, feeds, None).inputs == {"input1": 1, "input2": 2}


def test_floats_take_the_modules_type(torch, nn, x):
    module = nn.Linear(4, 2).to(torch.bfloat16)
    assert_same(capture_with(module, {"x": x.numpy()}, None)["output"], module(x.bfloat16()))


def test_a_sequence(torch, module_of, x):
    module = module_of(lambda self, parts: torch.cat(parts))
    capture = capture_with(module, {"parts": [x.numpy(), x.numpy()]}, None)
    assert_same(capture["output"], torch.cat([x, x]))


def test_a_baseline_that_fails(nn, x):
    with pytest.raises(ox.InputError, match=r"The baseline fails\. RuntimeError.*shapes"):
        capture_with(nn.Linear(3, 3), {"x": x.numpy()}, None)
