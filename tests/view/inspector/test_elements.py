import ml_dtypes
import numpy as np
import pytest

from onnxscope import InputError
from onnxscope.view.inspector.elements import attribute_text, edited, element_text, parse_element


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (np.float32(0.1), "0.1"),
        (np.float16(0.1), "0.099975586"),
        (np.float64(0.1) + 0.2, "0.30000000000000004"),
        (np.float32(1e-45), "1e-45"),
        (np.float32(-0.0), "-0"),
        (np.float32(-np.inf), "-inf"),
        (ml_dtypes.bfloat16("nan"), "NaN"),
        (ml_dtypes.float8_e4m3fn(448), "448"),
        (ml_dtypes.int4(-8), "-8"),
        (np.uint64(2**64 - 1), "18446744073709551615"),
        (np.complex64(0.1 - 2j), "0.1-2j"),
        (np.True_, "True"),
        ("a\x1b", r"'a\x1b'"),
    ],
)
def test_an_element_is_written_exactly(item, text):
    assert element_text(item) == text


def test_an_attribute_is_bounded():
    assert attribute_text(float(np.float32(1e-5))) == "1e-5"
    assert attribute_text(list(range(5000))).endswith("15, … 5,000 in all]")
    assert attribute_text(np.array([2, 3])) == "i64[2] [2, 3]"
    assert len(attribute_text("x" * 5000)) < 100


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int64, ml_dtypes.uint4]
)
def test_the_ends_of_a_type_are_read_as_they_are_written(dtype):
    limits = (ml_dtypes.finfo if "float" in dtype.__name__ else ml_dtypes.iinfo)(dtype)
    for end in map(dtype, (limits.min, limits.max)):
        assert parse_element(element_text(end), np.dtype(dtype)) == end


@pytest.mark.parametrize(
    ("text", "dtype", "element"),
    [
        (" -Inf ", np.float16, -np.inf),
        ("NaN", ml_dtypes.float8_e4m3fn, np.nan),
        ("1-2j", np.complex64, 1 - 2j),
        ("True", bool, True),
        (" a ", object, " a "),
    ],
)
def test_other_kinds_of_element_are_read(text, dtype, element):
    np.testing.assert_equal(parse_element(text, np.dtype(dtype)).item(), element)


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("1,5", np.float32, "'1,5' is not a number"),
        ("1.5", np.int32, "not a whole number, which i32 needs"),
        ("nan", np.int32, "not a whole number"),
        ("7e4", np.float16, "does not fit in f16, which holds -65504 to 65504"),
        ("1e999", np.float64, "does not fit"),
        ("-1", np.uint8, "holds 0 to 255"),
        ("inf", ml_dtypes.float8_e4m3fn, "has no infinity"),
        ("nan", ml_dtypes.float4_e2m1fn, "has no NaN"),
        ("2", bool, "Type true or false"),
    ],
)
def test_what_a_type_cannot_hold_is_refused(text, dtype, message):
    with pytest.raises(InputError, match=message):
        parse_element(text, np.dtype(dtype))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("[[1, -2.5], [nan, -inf]]", np.float16([[1, -2.5], [np.nan, -np.inf]])),
        (" 1, 9223372036854775807", np.array([1, 2**63 - 1])),
        ("[[], []]", np.zeros((2, 0))),
        ("[true, False]", np.array([True, False])),
        ("[1 + 2j]", np.array([1 + 2j])),
        ("""['a, b', "c"]""", np.array(["a, b", "c"], object)),
    ],
)
def test_a_list_replaces_the_tensor_whatever_its_shape(text, wanted):
    np.testing.assert_array_equal(
        edited(np.zeros(7, wanted.dtype), text, None), wanted, strict=True
    )


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[[1], [2, 3]]", "along axis 1 differ"),
        ("[1, [2]]", "along axis 1 differ"),
        ("[1 2]", "is not a list"),
        ("[" * 500, "is not a list"),
        ("[1, 300]", "300 does not fit in u8"),
        ("[print(1)]", "is not a whole number"),
    ],
)
def test_a_bad_list_is_refused(text, why):
    with pytest.raises(InputError, match=why):
        edited(np.zeros(2, np.uint8), text, (0,))


def test_one_string_may_begin_with_a_bracket():
    assert edited(np.array(["a", "b"], object), "[CLS]", (0,)).tolist() == ["[CLS]", "b"]
