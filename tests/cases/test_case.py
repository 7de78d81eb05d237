import numpy as np
import pytest

import onnxscope as ox


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda y: [y, y], "has 1 output, but got 2"),
        (lambda y: {"z": y}, "has 1 output, but got 0"),
        (lambda y: [y[None]], r"'y' is f32\[1,3,4,5\], but should be f32\[3,4,5\]"),
        (lambda y: [y.astype(float)], r"'y' is f64\[3,4,5\]"),
        (lambda y: [1.0], "'y' is a Python float"),
        (lambda y: [y * np.float32(1.002)], r"off in 60 of 60 elements .* At \[0, 0, 0\]"),
        (lambda y: [np.where(y == y.max(), np.nan, y)], "off in 1 of 60 .* it is nan"),
    ],
)
def test_check_names_the_difference(spoil, cause):
    case = ox.get_test_case("test_abs")
    (y,) = case.data_sets[0][1]
    case.check([y * np.float32(1.0005)])
    with pytest.raises(AssertionError, match=cause):
        case.check(spoil(y))


def test_check_looks_into_sequences_and_at_scalars():
    case = ox.get_test_case("test_identity_sequence")
    first, second = case.data_sets[0][1][0]
    with pytest.raises(AssertionError, match="item 1 of output 'y' is off"):
        case.check([[first, second + 1]])
    with pytest.raises(AssertionError, match=r"At \[\] it is 5, but should be 60"):
        ox.get_test_case("test_size").check([np.array(5)])


def test_a_case_goes_straight_into_debug():
    case = ox.get_test_case("test_relu")
    for new_ops, culprits in (([], []), ({"Relu": np.abs}, ["y"])):
        debugger = ox.debug(case, new_ops=new_ops)
        debugger.resume()
        assert [finding.value for finding in debugger.comparison.culprits] == culprits
        assert debugger.comparison.findings[0].tolerance == case.rtol


def test_a_case_that_gives_only_a_sequence_can_be_debugged_and_shown():
    case = ox.get_test_case("test_sequence_map_identity_1_sequence")
    debugger = ox.debug(case)
    debugger.resume()
    case.check(debugger.trace)
    assert [finding.verdict for finding in debugger.comparison.findings] == ["match"]
    assert "SequenceMap" in ox.show(case).to_svg()
