"""A loop that changes a sequence costs no more in its last iteration than in its first."""

import pickle
import sys
import weakref
from operator import is_

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.trace.file import values as file_values
from tests.support.models import growing, normal
from tests.support.runtimes import before_each_call
from tests.trace.file.support import contents, members_of, reopened, rewritten

CHANGES = {
    "append": "t = SequenceInsert(s, v)",
    "prepend": "t = SequenceInsert(s, v, zero)",
    "passed on": "u = SequenceInsert(s, v) w = SequenceAt(u, zero) t = Identity(u)",
    "erase": "u = SequenceInsert(s, v) w = SequenceInsert(u, x) t = SequenceErase(w, zero)",
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_each_sequence_comes_back_as_onnx_runtime_gives_it(change, tmp_path):
    trace, theirs = (ox.record(growing(change), [[1, 2], 5], device=d) for d in ("cpu", "ort"))
    assert trace["y"].tolist() == theirs["y"].tolist()
    again = reopened(trace, tmp_path)
    assert contents(again) == contents(reopened(again, tmp_path)) == contents(trace)


@pytest.mark.parametrize("precision", [None, "float16"])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_file_and_the_calls_grow_with_the_iterations(change, precision, tmp_path):
    def cost(trips):
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            trace = ox.record(growing(change), [[1, 2], trips], precision=precision)
            for step in reopened(trace, tmp_path).steps:
                dict(step.outputs)
        finally:
            sys.setprofile(None)
        return np.array([len(calls), (tmp_path / "run.onnxtrace").stat().st_size])

    cost(1)
    assert (cost(300) < 11 * cost(30)).all()


@pytest.mark.parametrize("options", [{}, {"memory_limit": 2**13}])
def test_an_item_is_one_object_in_successive_sequences(options, tmp_path):
    trace = ox.record(growing(), [normal(512), 9], **options)
    for each in (trace, reopened(trace, tmp_path)):
        *earlier, last = (step.outputs["t"] for step in each.steps if "t" in step.outputs)
        assert all(all(map(is_, sequence, last)) for sequence in earlier)
        assert {type(item) for item in last} == {np.ndarray}


def test_a_run_that_spills_saves_each_item_once(tmp_path):
    ox.record(growing(), [normal(512), 20], memory_limit=0).save(path := tmp_path / "run.onnxtrace")
    rows = [row for row in members_of(path)["values.json"] if isinstance(row, dict)]
    assert [len(row["sequence"]) for row in rows if "sequence" in row] == [1]


def test_whoever_gets_a_sequence_can_change_it():
    def insert(sequence, item):
        sequence.append(item)
        return sequence

    trace = ox.record(growing(), [[1], 2], new_ops={"SequenceInsert": insert})
    trace["first"].clear()
    assert (type(trace["first"]), len(trace["first"]), len(trace["items"])) == (list, 1, 3)


def test_an_evaluator_lets_go_of_the_earlier_sequences(monkeypatch):
    seen, alive = [], []

    def spy(node, operands):
        if node.op_type == "SequenceInsert":
            seen.append(weakref.ref(operands[0]))
            alive.append(sum(each() is not None for each in seen))
            assert len(pickle.loads(pickle.dumps(operands[0]))) == len(seen)

    before_each_call(monkeypatch, spy)
    ox.Evaluator(growing()).run(None, [[1], 20])
    assert max(alive) <= 2


@pytest.mark.parametrize("splice", [[0, 0, 0], [-1, 0, 0], ["base", 1, 0], ["base", 0, 9]])
def test_a_splice_that_does_not_fit_is_damage(splice, tmp_path):
    ox.record(growing(), [[1], 1]).save(path := tmp_path / "run.onnxtrace")
    members = members_of(path)
    (row,) = (row for row in members["values.json"] if isinstance(row, dict) and "splice" in row)
    row["splice"] = [row["splice"][0] if part == "base" else part for part in splice]
    with pytest.raises(ox.InputError, match="is damaged"):
        ox.open_trace(rewritten(path, members))


def test_sequences_beyond_the_memory_are_refused(tmp_path, monkeypatch):
    ox.record(growing(), [[1], 50]).save(path := tmp_path / "run.onnxtrace")
    monkeypatch.setattr(file_values, "total_memory", lambda: 1000)
    with pytest.raises(ox.InputError, match="its sequences do not fit in memory"):
        ox.open_trace(path)
