import pytest

import onnxscope as ox
from onnxscope.difference import metrics
from tests.support.models import floats, parse

GROWING = parse("""g (float[2] x, int64 n) => (y) { none = SequenceEmpty()
    all = Loop(n, , none) <body = b (int64 i, bool c, seq(float[2]) s) => (bool c, t) {
        f = Cast<to = 1>(i) v = Mul(x, f) t = SequenceInsert(s, v) }>
    y = ConcatFromSequence<axis = 0>(all) }""")


def spoiled(x, f):
    return x * f + (f == 50)


def test_a_fault_in_a_long_sequence_is_blamed_once_and_inherited_from_then_on():
    inputs = [floats(1, 2), 100]
    comparison = ox.compare(
        ox.record(GROWING, inputs, new_ops={"Mul": spoiled}), ox.record(GROWING, inputs)
    )
    assert [(f.value, f.frames[0].iteration) for f in comparison.culprits] == [("v", 50)]
    verdicts = [finding.verdict for finding in comparison.findings if finding.value == "t"]
    assert verdicts == ["match"] * 50 + ["inherited"] * 50


@pytest.mark.parametrize("trips", [200, 800])
@pytest.mark.parametrize("options", [{"new_ops": {"Mul": spoiled}}, {"precision": "float64"}])
def test_each_item_is_read_a_few_times_however_long_it_grows(monkeypatch, options, trips):
    inputs, read, flat = [floats(1, 2), trips], [], metrics.flat
    sides = ox.record(GROWING, inputs, **options), ox.record(GROWING, inputs)
    monkeypatch.setattr(metrics, "flat", lambda value: read.append(0) or flat(value))
    ox.compare(*sides)
    assert len(read) < 200 * trips
