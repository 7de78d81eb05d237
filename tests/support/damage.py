"""Strategies that damage bytes and JSON."""

from hypothesis import strategies as st

PATCHES = st.binary(max_size=4) | st.sampled_from(
    [b"99999999", b"-1", b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0" * 4, b",", b"[", b"1e9"]
)
JSON = st.recursive(
    st.sampled_from([None, True, -1, 0, 2**70, 0.5, "", "PK", "ndarray", "RunResults", "F4"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "values"]), inner)
    ),
    max_leaves=3,
)


@st.composite
def damaged(draw, sample):
    data = bytearray(sample)
    for _ in range(draw(st.integers(1, 3))):
        start, patch = draw(st.integers(0, len(data))), draw(PATCHES)
        removed = draw(st.sampled_from([len(patch)] * 4 + [0, 1, len(data)]))
        data[start : start + removed] = patch
    return bytes(data)


@st.composite
def altered(draw, document):
    """Valid JSON, with one part replaced."""
    if not (document and isinstance(document, dict | list)) or draw(st.integers(0, 7)) == 7:
        return draw(JSON)
    key = draw(
        st.sampled_from(list(document if isinstance(document, dict) else range(len(document))))
    )
    copy = document.copy()
    copy[key] = draw(altered(document[key]))
    return copy
