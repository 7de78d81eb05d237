import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.backend.test.loader import load_model_tests
from onnx.numpy_helper import to_array

import onnxscope as ox
from tests.support.oracle import assert_agrees, assert_same, opsets, run, shapes, tensors

UNIGRAMS = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 1,
    "max_skip_count": 0,
    "ngram_counts": [0],
    "ngram_indexes": [0, 1],
    "pool_strings": ["a", "b"],
}


def strings(*values):
    return np.array(values, object)


@st.composite
def texts(draw, shape, alphabet):
    shape = draw(shape)
    size = int(np.prod(shape))
    words = draw(st.lists(st.text(alphabet, max_size=6), min_size=size, max_size=size))
    return strings(*words).reshape(shape)


@given(st.data(), tensors(shapes(max_rank=3), object), opsets(20))
def test_concat(data, x, opset):
    shape = data.draw(st.sampled_from([(), (1,), x.shape[1:], (2, *x.shape)]))
    operands = data.draw(st.permutations([x, data.draw(tensors(shape, object))]))
    assert_agrees("StringConcat", operands, opset=opset)


@given(
    texts(shapes(max_rank=2, max_size=3), "aé ,"),
    st.sampled_from([None, "", " ", ",", ",,", "é"]),
    st.none() | st.integers(-1, 3),
)
def test_split(x, delimiter, maxsplit):
    assert_agrees("StringSplit", [x], outputs=2, delimiter=delimiter, maxsplit=maxsplit)


def test_split_at_any_whitespace():
    """ONNX Runtime knows only the space."""
    pieces, count = run("StringSplit", [np.array("\ta\r\nb c\n", object)], outputs=2)
    assert (pieces.tolist(), count.tolist()) == (["a", "b", "c"], 3)


@given(tensors(shapes(), object))
def test_regex_keeps_the_shape(x):
    assert_agrees("RegexFullMatch", [x], pattern=".?")


@pytest.mark.parametrize(
    "pattern", [r"\p{Greek}+", r"\C\C", r"\d\w?", "a$\n", "a{,2}", "a(?i)a|é", "[[:^alpha:]a]", ""]
)
def test_regex_has_the_syntax_of_re2(pattern):
    x = strings("", "a", "aA", "a\n", "a{,2}", "1", "1a", "٣", "é", "É", "Σς", "a\0")
    assert_agrees("RegexFullMatch", [x], pattern=pattern)


def test_regex_does_not_backtrack():
    assert_agrees("RegexFullMatch", [strings("a" * 100, "aab")], pattern="(a+)+b")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", r"not valid RE2: invalid escape sequence: \\1\."),
        ("é(", r"not valid RE2: missing \): é\(\."),
        (None, "lacks the attribute 'pattern'"),
    ],
)
def test_a_bad_pattern_is_an_error_and_prints_nothing(pattern, message, capfd):
    with pytest.raises(ox.NodeError, match=message):
        run("RegexFullMatch", [strings("a")], pattern=pattern)
    assert capfd.readouterr() == ("", "")


def test_regex_without_re2_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(ox.NodeError, match="pip install google-re2"):
        run("RegexFullMatch", [strings("a")], pattern="a")


@given(
    texts(st.sampled_from([(1,), (4,), (1, 3)]), "aAßΣςİᾳ"),
    st.none() | st.lists(st.text("aAΣ", max_size=2), min_size=1),
    st.sampled_from([None, "LOWER", "UPPER", "NONE"]),
    st.sampled_from([None, 0, 1]),
    opsets(10),
)
def test_normalizer(x, stopwords, action, sensitive, opset):
    assert_agrees(
        "StringNormalizer",
        [x],
        opset=opset,
        stopwords=stopwords,
        case_change_action=action,
        is_case_sensitive=sensitive,
        locale="C.UTF-8",  # The only one with Unicode that every Linux has.
    )


@pytest.mark.parametrize(("locale", "word"), [(None, "IÉ"), ("tr_TR.UTF-8", "İÉ"), ("C", "Ié")])
def test_normalizer_locales(locale, word, device):
    options = {"case_change_action": "UPPER", "locale": locale}
    assert run("StringNormalizer", [strings("ié")], device, **options)[0].tolist() == [word]


def test_normalizer_passes_the_simple_models():
    cases = [case for case in load_model_tests(kind="simple") if "strnorm" in case.name]
    assert cases
    for case in cases:
        folder = Path(case.model_dir)
        x, y = (to_array(onnx.load_tensor(path)) for path in sorted(folder.glob("*/*put_0.pb")))
        assert_same(ox.Evaluator(folder / "model.onnx").run(None, [x]), [y])


@given(st.data(), st.sampled_from([np.int32, np.int64, object]), st.integers(0, 3), opsets(9))
def test_tf_idf(data, dtype, skips, opset):
    x = data.draw(tensors(st.sampled_from([(0,), (9,), (3, 8), (2, 1), (2, 0)]), np.int64, 0, 3))
    pool, starts, total = [], [], 0
    for length in (1, 2, 3):
        possible = st.sampled_from(list(itertools.product(range(3), repeat=length)))
        grams = data.draw(st.lists(possible, min_size=length == 2, max_size=9, unique=True))
        starts.append(len(pool))
        pool += itertools.chain(*grams)
        total += len(grams)
    shortest = data.draw(st.integers(1, 3))
    assert_agrees(
        "TfIdfVectorizer",
        [(x.astype(str) if dtype is object else x).astype(dtype)],
        opset=opset,
        mode=data.draw(st.sampled_from(["TF", "IDF", "TFIDF"])),
        min_gram_length=shortest,
        max_gram_length=data.draw(st.integers(shortest, 3)),
        max_skip_count=skips,
        ngram_counts=starts,
        ngram_indexes=data.draw(st.permutations(range(total + 2)))[:total],
        weights=data.draw(st.none() | tensors((total,)).map(np.ndarray.tolist)),
        **{"pool_strings": list(map(str, pool))} if dtype is object else {"pool_int64s": pool},
    )


def test_tf_idf_of_no_rows():
    assert run("TfIdfVectorizer", [np.empty((0, 3), object)], **UNIGRAMS)[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("StringNormalizer", {}, r"the shape \[C\] or \[1, C\], not \[2, 1\]"),
        ("TfIdfVectorizer", {**UNIGRAMS, "mode": "BM25"}, "unknown mode 'BM25'"),
        ("TfIdfVectorizer", {**UNIGRAMS, "min_gram_length": 2}, "no n-grams have lengths 2 to 1"),
        ("TfIdfVectorizer", {**UNIGRAMS, "ngram_counts": [0, 1]}, "into whole 2-grams"),
        ("TfIdfVectorizer", {**UNIGRAMS, "ngram_indexes": [0]}, "for each of its 2 n-grams"),
        ("TfIdfVectorizer", {**UNIGRAMS, "weights": [1.0]}, "weights has length 1"),
    ],
)
def test_errors(operator, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run(operator, [strings(["a"], ["b"])], **attributes)
