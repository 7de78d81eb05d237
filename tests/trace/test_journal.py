from onnxscope.trace.journal import ValuesAt

OUTER = {"x": [(0, "input")], "y": [(1, "computed"), (3, "edited")], "z": [(5, "last")]}


def test_a_name_has_the_latest_value_that_it_was_given_by_the_position():
    seen = [dict(ValuesAt([OUTER], position)) for position in (0, 1, 2, 3, 5)]
    assert seen == [
        {"x": "input"},
        {"x": "input", "y": "computed"},
        {"x": "input", "y": "computed"},
        {"x": "input", "y": "edited"},
        {"x": "input", "y": "edited", "z": "last"},
    ]
    assert "z" not in ValuesAt([OUTER], 4)
    assert "unknown" not in ValuesAt([OUTER], 5)


def test_an_inner_name_hides_an_outer_one_only_once_it_has_a_value():
    scopes = [OUTER, {"i": [(1, 0)], "x": [(2, "own")]}]
    assert ValuesAt(scopes, 1)["x"] == "input"
    later = ValuesAt(scopes, 2)
    assert list(later.items()) == [("x", "own"), ("y", "computed"), ("i", 0)]
    assert len(later) == 3


def test_it_stays_as_it_was_while_the_run_goes_on():
    history = {"x": [(0, "input")]}
    early = ValuesAt([history], 0)
    history["x"].append((1, "edited"))
    history["y"] = [(1, "computed")]
    assert dict(early) == {"x": "input"}
