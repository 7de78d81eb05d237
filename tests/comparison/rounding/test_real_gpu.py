"""Against what PyTorch computed on an H100, as scripts/record_on_gpu.py saved it."""

from pathlib import Path

import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import floats, normal, single, weighted
from tests.support.networks import hybrid

DATA = Path(__file__).parents[2] / "data/gpu"


def dump(name):
    return dict(np.load(DATA / f"{name}.npz"))


@pytest.mark.parametrize(
    ("name", "allow"),
    [("tf32", "tf32"), ("hidden-float16", "float16"), ("hidden-bfloat16", "bfloat16")],
)
def test_its_arithmetic_is_recognised_and_hides_no_fault(name, allow):
    trace, values = ox.record(*hybrid()), dump(name)
    comparison = ox.compare(trace, values)
    assert (comparison.ok, comparison.culprits) == (False, [])
    for held in (values, {"hidden": values["hidden"]}):
        assert f"allow={allow!r}" in str(ox.compare(trace, held))
        assert ox.compare(trace, held, allow=allow).ok
        assert culprits(trace, held | {"hidden": held["hidden"] * 1.25}, allow=allow) == ["hidden"]


def test_its_float32_agrees_within_float32():
    trace, values = ox.record(*hybrid()), dump("float32")
    assert ox.compare(trace, values).ok
    assert culprits(trace, values | {"hidden": values["hidden"] * 1.0002}) == ["hidden"]


def summed_in_blocks(a, b):
    sums = np.float16(0)
    for start in range(0, len(b), 16):
        terms = slice(start, start + 16)
        sums = (sums + a[:, terms].astype("f") @ b[terms].astype("f")).astype(np.float16)
    return sums


def test_its_sums_in_half_are_recognised_beside_short_ones_that_hardly_show_it():
    real = dump("float16-sums")
    np.testing.assert_array_equal(summed_in_blocks(real["queries"], real["keys"]), real["scores"])
    assert ox.compare(ox.record(*hybrid(), precision="float16"), real).ok

    sizes = [1024, 64, 64, 1024, 64, 64, 64]
    weights = {
        f"w{n}": (normal(*sizes[n : n + 2], seed=n) / sizes[n] ** 0.5).astype(np.float16)
        for n in range(6)
    }
    nodes = " ".join(f"v{n + 1} = MatMul(v{n}, w{n})" for n in range(6))
    model = weighted(f"g (float16[64, 1024] v0) => (float16[64, 64] v6) {{ {nodes} }}", **weights)
    values = {"v0": normal(64, 1024, seed=9).astype(np.float16)}
    trace = ox.record(model, values)
    for n in range(6):
        values[f"v{n + 1}"] = summed_in_blocks(values[f"v{n}"], weights[f"w{n}"])
    comparison = ox.compare(trace, values)
    assert comparison.ok
    assert "adds up its sums in float16" in str(comparison)


def test_a_subnormal_that_it_takes_for_0_is_named_as_the_cause():
    trace = ox.record(*single("Log", [floats(1e-40, 3e-42, 1)]))
    (culprit,) = ox.compare(trace, {"y0": floats(-np.inf, -np.inf, 0)}).culprits
    assert "subnormal numbers, which a GPU takes for 0" in culprit.explanation
