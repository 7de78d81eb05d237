import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import normal, parse


def run(start, read):
    rest = f"p = Exp({read}) q = Cos({read}) y = Sub(p, q)"
    return ox.record(parse(f"g (float[64] x) => (float[64] y) {{ {start} {rest} }}"), [normal(64)])


@pytest.mark.parametrize(("before", "after"), [("pre", "a"), ("a", "post")])
def test_a_node_more_gives_one_culprit_however_many_read_it(before, after):
    short = run("a = Neg(x)", "a")
    long = run(f"{before} = Neg(x) [extra] {after} = Sin({before})", after)
    assert culprits(long, short) == [after]
    [culprit] = ox.compare(short, long).culprits
    assert culprit.value == "a"
    assert "The other model makes it with extra (Sin)." in culprit.explanation


def test_a_node_more_that_changes_nothing_is_no_culprit():
    short, long = run("a = Abs(x)", "a"), run("pre = Abs(x) a = Relu(pre)", "a")
    assert ox.compare(short, long).ok
    assert ox.compare(long, short).ok
