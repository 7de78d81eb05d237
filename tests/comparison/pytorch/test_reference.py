"""A seeded part of benchmarks/capture_accuracy.py."""

import importlib
import random

import pytest

SLOW_BUGS = 5  # Dynamo takes a second or two for each export.


@pytest.fixture(scope="module")
def benchmark(traced):
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def assert_found(accuracy, case):
    comparison = accuracy.comparison(case.path, case.module, case.inputs)
    score = accuracy.score(case, comparison)
    assert not comparison.ok
    assert score[:3] == ("exact", True, True), f"{case.answer}\n{comparison}"


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_each_bug_of_a_small_model_gets_its_line_kind_and_module(benchmark, exporter, tmp_path):
    accuracy, bugs = benchmark("capture_accuracy"), benchmark("export_bugs")
    names = sorted(bugs.BUGS)
    for name in random.Random(0).sample(names, SLOW_BUGS) if exporter == "dynamo" else names:
        assert_found(accuracy, case := bugs.build(name, exporter, tmp_path))
        assert not case.control or accuracy.comparison(case.path, *case.control).ok, name


def test_a_real_model_is_ok_in_bfloat16_and_its_subtlest_bugs_are_found(benchmark):
    accuracy, exports = benchmark("capture_accuracy"), benchmark("exports")
    path = exports.exported("minilm", "torchscript")
    for dtype, allow in accuracy.ALLOWANCES.items():
        assert accuracy.comparison(path, *exports.load("minilm", dtype), allow).ok
    for name in ("minilm-epsilon", "minilm-stale-linear"):
        with benchmark("real_export_bugs").planted(name, "torchscript") as case:
            assert_found(accuracy, case)
