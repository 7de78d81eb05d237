import math

import ml_dtypes
import numpy as np
import pytest

from onnxscope.view.inspector.statistics import SAMPLE_SIZE, statistics
from tests.support.models import floats, normal


def facts(tensor, **options):
    return dict(statistics(tensor, **options)["facts"])


def test_statistics_cover_the_finite_elements_and_count_the_others(place):
    finite = normal(300_000).astype(np.float64) + 1e9
    tensor = np.concatenate([finite, [np.nan, np.nan, -np.inf]]).reshape(3, -1).T
    summary = statistics(place(tensor))
    found = dict(summary["facts"])
    assert float(found["std"]) == pytest.approx(finite.std(), rel=1e-3)
    assert (found["mean"], found["NaN"], found["inf"]) == ("1e9", "2", "1")
    at = {name: tensor[*index] for name, index in summary["places"].items()}
    assert (at["min"], at["max"], at["inf"]) == (finite.min(), finite.max(), -np.inf)
    assert np.isnan(at["NaN"])


def test_figures_hold_at_the_ends_of_each_type(place):
    found = facts(place(np.array([2**63 - 1, -(2**63) + 1, 0, 0])))
    assert (found["min"], found["max"]) == ("-9223372036854775807", "9223372036854775807")
    assert found["zeros"] == "50%"
    found = facts(place(np.array([1.7e308, -1.7e308] * 4)))
    assert (found["mean"], found["std"]) == ("0", "1.7e308")
    assert facts(place(np.ones(5000, ml_dtypes.bfloat16)))["mean"] == "1"
    assert facts(place(np.array([3 + 4j, 0], np.complex64)))["max"] == "5"
    assert facts(place(np.array([-8, 7], ml_dtypes.int4)))["mean"] == "-0.5"


def test_the_histogram_counts_as_numpy_does(place):
    tensor = normal(40, 50).astype(np.float64)
    histogram = statistics(place(tensor))["histogram"]
    assert histogram["counts"] == np.histogram(tensor, 48)[0].tolist()
    assert statistics(place(np.array([3, 5, 5, 6])))["histogram"]["counts"] == [1, 0, 2, 1]


def test_a_mask_does_not_flatten_the_histogram(place):
    histogram = statistics(place(floats(-3e38, -3e38, -1, 0, 2)))["histogram"]
    assert (histogram["low"], histogram["high"], sum(histogram["counts"])) == (-1, 2, 3)


def test_a_large_tensor_is_sampled_until_all_is_asked_for(place):
    tensor = normal(1100, 1000)
    tensor[:100], tensor[777, 123] = np.inf, np.nan
    glance, whole = statistics(place(tensor)), statistics(place(tensor), read_all=True)
    assert (glance["sampled"], whole["sampled"]) == (True, False)
    assert dict(glance["facts"])["inf"].startswith("≥ ")
    assert tensor[*glance["places"]["inf"]] == np.inf
    assert float(dict(glance["facts"])["std"]) == pytest.approx(1, abs=4 / math.sqrt(SAMPLE_SIZE))
    assert whole["facts"][-2:] == [["NaN", "1"], ["inf", "100,000"]]
    assert whole["places"]["NaN"] == [777, 123]
    assert (glance["histogram"]["sampled"], whole["histogram"]["sampled"]) == (True, False)
    finite = tensor[np.isfinite(tensor)].astype(np.float64)
    assert whole["histogram"]["counts"] == np.histogram(finite, 48)[0].tolist()


def test_a_broadcast_view_is_exact_without_reading_its_repeats():
    summary = statistics(np.broadcast_to(floats(1, 3, np.nan), (10**6, 10**6, 3)))
    assert not summary["sampled"]
    assert dict(summary["facts"]) == {
        "min": "1",
        "max": "3",
        "mean": "2",
        "std": "1",
        "NaN": "1,000,000,000,000",
    }
