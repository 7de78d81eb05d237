from hypothesis import given
from hypothesis import strategies as st

from onnxscope.view.panels.ordering import Ordering


@given(st.randoms(use_true_random=True), st.lists(st.integers(0, 900), min_size=1, max_size=8))
def test_it_agrees_with_sorting_afresh_however_the_items_come_and_go(random, lengths):
    keys = [random.choice([None, *range(9)]) for _ in range(900)]
    ordering = Ordering()
    for length in lengths:
        ordering.update(range(length), keys.__getitem__)
        expected = sorted((n for n in range(length) if keys[n] is not None), key=keys.__getitem__)
        assert ordering.rows == expected
        for number in random.sample(range(900), 20):
            row = expected.index(number) if number in expected else None
            assert ordering.row_of(number) == row
