from hypothesis import given, settings
from hypothesis import strategies as st

from onnxscope.jupyter.patches import rebased

TEXTS = st.lists(st.sampled_from(["", "a", "b", "c"])).map("\n".join)
CONTENTS = st.recursive(
    st.none() | st.integers(0, 3) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=12,
)


def patched(base, patch):
    """What the browser does."""

    def spelt(old, pieces):
        return [item for piece in pieces for item in (old[slice(*piece)] if piece[1:] else piece)]

    if "items" in patch:
        return spelt(base, patch["items"])
    if "lines" in patch:
        return "\n".join(spelt(base.split("\n"), patch["lines"]))
    if "fields" in patch:
        return base | {key: patched(base[key], inner) for key, inner in patch["fields"].items()}
    return patch.get("value", base)


@given(CONTENTS, CONTENTS)
@settings(derandomize=True, max_examples=400)
def test_a_base_and_its_patch_make_the_latest(old, new):
    base, patch = rebased({"part": old}, {"part": new})
    assert base == {"part": old}
    assert patched(base, patch) == {"part": new}


def test_rows_that_have_only_moved_are_not_sent_again():
    rows = [{"number": number} for number in range(129)]
    _, patch = rebased({"rows": rows[1:]}, {"rows": rows[:-1]})
    assert patch == {"fields": {"rows": {"items": [[{"number": 0}], [0, 127]]}}}


def test_a_large_change_makes_a_new_base():
    latest = {"svg": "\n".join(f"<g id='{number}'/>" for number in range(2000))}
    assert rebased({"svg": "<g/>\n<g/>"}, latest) == (latest, {})
