import pytest

from onnxscope.text import bytes_text
from onnxscope.view.wording import error_text, rounded_text, seconds_text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "–"), (1.234e-5, "12.3 µs"), (0.00099996, "1 ms"), (0.25, "250 ms"), (4321, "4,321 s")],
)
def test_a_time_has_three_digits_and_a_unit(seconds, text):
    assert seconds_text(seconds) == text


@pytest.mark.parametrize(("size", "text"), [(0, "0 B"), (999_700, "1 MB"), (2**30, "1.07 GB")])
def test_a_size_has_three_digits_and_a_unit(size, text):
    assert bytes_text(size) == text


def test_errors_near_one_need_no_exponent():
    errors = 0, 3.04e-5, 0.0123, 0.93, 1.14, 45.2, 99.7, float("inf"), float("nan")
    texts = ["0", "3.0e-5", "0.012", "0.93", "1.1", "45", "1.0e2", "∞", "–"]
    assert list(map(error_text, errors)) == texts


def test_rounded_numbers_have_short_exponents_and_none_below_100_000():
    numbers = 63968.0, -0.00079391, 1.0, 123456.0, 7.0523e-11, 2.5e-7, 1.7976931348623157e308
    texts = ["63970", "-0.0007939", "1", "1.235e5", "7.052e-11", "2.5e-7", "1.798e308"]
    assert [rounded_text(number, 4) for number in numbers] == texts
