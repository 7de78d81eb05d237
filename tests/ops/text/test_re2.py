"""The translation against RE2 itself, which is inside ONNX Runtime."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from tests.support.models import single
from tests.support.oracle import assert_agrees, assert_same, run

LETTERS = ["a", "A", "b", "1", "٣", "é", "É", " ", "\n", "\v", "-", "]", "{", "_"]
TEXTS = np.array(
    ["".join(word) for n in range(3) for word in itertools.product(LETTERS, repeat=n)]
    + ["aaa", "a\nb", "a{,2}", "a b"],
    object,
)
PIECES = r"""
    a b A é 1 - . ^ $ | * + ? *? {2} {1,} {0,2} {,2} { } ( ) (?: (?i) (?s) (?m) (?-i) (?i: (?U)
    [ [^ ] a-z [:alpha:] [:^digit:] [[:punct:]] [[:space:]] [^\W1] [\D] []a] [a-] (a|b) (?P<n>a)
    \d \D \w \W \s \S \b \B \A \z \n \v \- \] \x41 \x{e9} \141 \0 \Q \E \Qa{\E \pL \PL \p{Nd}
    \p{^Lu} \p{Any} \1 \Z \e (?=a) (?<!a) (?#a)
""".split()  # noqa: SIM905


@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join))
def test_any_pattern(pattern):
    model, feeds = single("RegexFullMatch", [TEXTS], pattern=pattern)
    try:
        expected = ort_dump(model, feeds)["y0"]
    except (Fail, RuntimeException):
        with pytest.raises(ox.NodeError, match="is not valid RE2"):
            ox.Evaluator(model).run(None, feeds)
    else:
        assert_same(ox.Evaluator(model).run(None, feeds)[0], expected)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\d\w?", r"\s+", r"\B", r"a\b.*", r"a$\n", r"(?m)a$\n^b", r"a\z", "a{,2}", "(?s)a.b"),
        *("a(?i)a|b", "((?i)a)a", "(?i)[^a]é", r"[\W\d]+", "[[:^alpha:]a]", "[]-a]", r"\pL\p{Nd}"),
        *("a*(?i)+a", r"a+\Q\E?"),
    ],
)
def test_where_python_differs(pattern):
    assert_agrees("RegexFullMatch", [TEXTS], pattern=pattern)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\p{Greek}", "general categories, but not Greek"),
        (r"\C", "cannot match single bytes"),
        (r"(a)\1", r"not valid RE2: bad escape \\1"),
        ("a*+", "a repetition is repeated"),
        ("a{1001}", "a count is over 1000"),
        ("[a", "a bracket is not closed"),
        (None, "lacks the attribute 'pattern'"),
    ],
)
def test_errors(pattern, message):
    with pytest.raises(ox.NodeError, match=message):
        run("RegexFullMatch", [TEXTS], pattern=pattern)
