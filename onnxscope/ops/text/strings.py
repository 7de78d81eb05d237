"""Operators on strings and tokens."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from onnxscope.ops.checks import check_fits
from onnxscope.ops.lookup import one_of, positions_in
from onnxscope.ops.registry import Floats, Ints, op
from onnxscope.values import FLOAT32, Array, ArrayModule, as_text


@op("StringConcat", since=20, host=True)
def string_concat(xp: ArrayModule, x: Array, y: Array) -> Array:
    return x + y


@op("StringSplit", since=20, host=True)
def string_split(
    xp: ArrayModule, x: Array, *, delimiter: str = "", maxsplit: int = -1
) -> tuple[Array, Array]:
    def split(text: str) -> list[str]:
        if not delimiter:
            return text.strip().split(None, maxsplit)
        return text.split(delimiter, maxsplit) if text else []

    pieces = [split(text) for text in x.flat]
    counts = np.array(list(map(len, pieces)), np.int64).reshape(x.shape)
    filled = np.arange(counts.max(initial=0)) < counts[..., None]
    padded = np.full(filled.shape, "", object)
    padded[filled] = np.fromiter(itertools.chain.from_iterable(pieces), object)
    return padded, counts


@op("RegexFullMatch", since=20, host=True)
def regex_full_match(xp: ArrayModule, x: Array, *, pattern: str | None = None) -> Array:
    if pattern is None:
        raise ValueError("it lacks the attribute 'pattern'")
    try:
        import re2
    except ImportError as error:
        raise ImportError("matching patterns needs RE2: pip install google-re2") from error
    options = re2.Options()
    options.log_errors = False  # RE2 would also print them to stderr.
    try:
        matches = map(re2.compile(pattern, options).fullmatch, x.flat)
    except re2.error as error:
        cause = as_text(error.args[0])
        raise ValueError(f"the pattern {pattern!r} is not valid RE2: {cause}") from error
    return np.fromiter(map(bool, matches), bool).reshape(x.shape)


@op("StringNormalizer", since=10, host=True)
def string_normalizer(
    xp: ArrayModule,
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"its input must have the shape [C] or [1, C], not {list(x.shape)}")
    if case_change_action not in ("LOWER", "UPPER", "NONE"):
        raise ValueError(f"unknown case_change_action {case_change_action!r}")
    fold = _CaseTable("NONE" if is_case_sensitive else "LOWER", locale)
    change = _CaseTable(case_change_action, locale)
    stops = {word.translate(fold) for word in stopwords}
    kept = [word.translate(change) for word in x.flat if word.translate(fold) not in stops]
    return np.array(kept or [""], object, ndmin=x.ndim)


class _CaseTable(dict[int, str]):
    """Changes case one character for one, as C libraries do. Python would make "SS" of "ß"."""

    def __init__(self, action: str, locale: str) -> None:
        self._action, self._only_ascii = action, locale in ("C", "POSIX")
        if re.match(r"(tr|az)(\b|_)", locale):  # These pair a dotted i and a dotless one.
            self.update({"LOWER": {ord("I"): "\u0131"}, "UPPER": {ord("i"): "İ"}}.get(action, {}))

    def __missing__(self, code: int) -> str:
        changed = letter = chr(code)
        if letter.isascii() or not self._only_ascii:
            if self._action == "LOWER":
                changed = letter.lower()[0]
            elif self._action == "UPPER":
                changed = next(c for c in (letter.upper(), letter.title(), letter) if len(c) == 1)
        self[code] = changed
        return changed


@op("TfIdfVectorizer", since=9, host=True)
def tf_idf_vectorizer(
    xp: ArrayModule,
    x: Array,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Sequence[str] = (),
    weights: Floats = (),
) -> Array:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ValueError(f"unknown mode {mode!r}")
    if x.ndim not in (1, 2):
        raise ValueError(f"its input must have rank 1 or 2, not {x.ndim}")
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        lengths = f"lengths {min_gram_length} to {max_gram_length}"
        raise ValueError(f"no n-grams have {lengths} and up to {max_skip_count} skips")
    pool = one_of(pool_int64s=pool_int64s, pool_strings=pool_strings)
    tokens = positions_in(pool, np.atleast_2d(x))
    grams = _grams_by_length(positions_in(pool, pool), ngram_counts)
    total = sum(map(len, grams))
    if len(ngram_indexes) != total or min(ngram_indexes, default=-1) < 0:
        raise ValueError(f"ngram_indexes must hold a position for each of its {total} n-grams")
    if weights and len(weights) != total:
        raise ValueError(f"weights has length {len(weights)}, but there are {total} n-grams")

    hits, first = [np.empty(0, np.intp)], 0  # Each is a row and an n-gram, as one number.
    for length, known in enumerate(grams, 1):
        if min_gram_length <= length <= max_gram_length:
            for windows in _windows(tokens, length, max_skip_count):
                found = positions_in(_as_keys(known), _as_keys(windows))
                hits.append(np.nonzero(found >= 0)[0] * total + first + found[found >= 0])
        first += len(known)
    cells, counts = np.unique(np.concatenate(hits), return_counts=True)
    rows, gram = np.divmod(cells, total)

    values = np.ones_like(counts) if mode == "IDF" else counts
    if weights and mode != "TF":
        values = values * np.array(weights)[gram]
    shape = len(tokens), max(ngram_indexes) + 1
    check_fits(shape, FLOAT32)
    y = np.zeros(shape, FLOAT32)
    np.add.at(y, (rows, np.array(ngram_indexes)[gram]), values)
    return y if x.ndim == 2 else y[0]


def _grams_by_length(pool: Array, starts: Ints) -> list[Array]:
    """Cut the pool into a table of 1-grams, one of 2-grams, and so on."""
    grams = []
    for length, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise ValueError(f"ngram_counts does not cut the pool into whole {length}-grams")
        grams.append(pool[start:end].reshape(-1, length))
    return grams


def _windows(tokens: Array, length: int, most_skips: int) -> Iterator[Array]:
    """Yield the rows' n-grams for each even spacing that fits. A 1-gram has only one."""
    for step in range(1, most_skips + 2 if length > 1 else 2):
        if (span := (length - 1) * step + 1) > tokens.shape[1]:
            return
        yield np.lib.stride_tricks.sliding_window_view(tokens, span, axis=1)[..., ::step]


def _as_keys(grams: Array) -> Array:
    """View each n-gram as one string of bytes, which NumPy can sort and search."""
    return np.ascontiguousarray(grams).view(f"S{grams.shape[-1] * grams.itemsize}")[..., 0]
