from dataclasses import replace

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.small_decoder import decoder, generate
from onnxscope.calls.result import Calls, series_of
from onnxscope.view.wire import to_json
from tests.calls.test_cache import PROMPT, recorded, stale, streamed
from tests.view.support import Viewer


def column(viewer, index):
    return [call[index] for call in viewer.screen["calls"]["calls"]]


def marks(viewer):
    return {number: kinds for number, kinds in enumerate(column(viewer, 3)) if kinds}


def banner(viewer):
    return viewer.screen["controls"]["banner"]


def caption(viewer):
    return viewer.screen["controls"]["notes"][0]


def copied(viewer):
    text = viewer.screen["inspector"]["value"]["copies"]["sides"]["actual"]
    viewer.send("copy", text)
    return eval(text, {"ox": ox})


def test_each_call_has_its_token_its_margin_and_any_other_token_that_was_fed_on():
    calls = ox.decode(decoder(), PROMPT, 3, follow=[7, 8])
    viewer, scores = Viewer(calls), [trace["logits"][0, -1] for trace in calls]
    tops = [int(each.argmax()) for each in scores]
    assert column(viewer, 0)[::2] == [[(tops[0], ""), (7, "")], [(tops[2], "")]]
    margins = [np.diff(np.sort(each)[-2:])[0] for each in scores]
    assert [*map(float, column(viewer, 1))] == pytest.approx(margins, rel=0.05)
    assert (column(viewer, 2), marks(viewer), banner(viewer)) == ([""] * 3, {}, None)


def test_blanks_and_control_characters_in_a_token_can_be_seen():
    calls = ox.decode(decoder(), PROMPT, 1, detokenize=lambda ids: " a\n\t\x1b\xa0\u202e")
    assert column(Viewer(calls), 0)[0][0][1] == r"␣a↵⇥\x1b\xa0\u202e"


def test_another_call_keeps_the_selection_and_the_breakpoints_and_copies_its_own_value():
    calls = ox.decode(decoder(), PROMPT, 4)
    viewer = Viewer(calls)
    viewer.send("show_value", "p1")
    viewer.send("add_breakpoint", "head")
    viewer.send("why", ["p1", None])
    viewer.send("call", 2)
    assert (viewer.screen["calls"]["open"], viewer.inspected) == (2, ("softmax_1", "p1"))
    np.testing.assert_array_equal(copied(viewer), calls[2]["p1"])
    assert viewer.screen["tables"]["table"]["extras"]["why"]["again"] == "Ask again"
    viewer.send("why_again")
    assert viewer.screen["tables"]["table"]["rows"]
    viewer.send("move", "restart")
    viewer.send("move", "resume")
    assert viewer.screen["controls"]["position"]["status"].startswith("Breakpoint: before head")


def test_a_failed_call_opens_first_and_shifts_no_token():
    session = ox.Session(decoder())
    with pytest.raises(ox.NodeError):
        generate(session, [3, 99], 1)
    tokens = generate(session, PROMPT, 2)
    viewer = Viewer(session.calls)
    assert column(viewer, 0) == [[], *([(token, "")] for token in tokens)]
    assert (marks(viewer), viewer.inspected[0]) == ({0: ["failure"]}, "embed")
    assert banner(viewer)["tone"] == "bad"


def test_a_fault_in_the_model_opens_at_its_culprit_and_the_verdict_stays_in_other_calls():
    check = ox.decode(decoder("stale cache"), PROMPT, 7).check_cache()
    viewer = Viewer(check)
    verdict = banner(viewer)
    assert f"{verdict['title']} {verdict['detail']}".split() == str(check).split()
    assert (verdict["tone"], viewer.inspected) == ("bad", ("fault", "old"))
    assert viewer.screen["controls"]["position"]["sides"] == "cpu vs its uncached run"
    unseen = ["uncompared"]
    assert marks(viewer) == {0: unseen, 4: ["culprit"], 5: unseen, 6: unseen}
    for number, words in (2, "but not its nodes."), (6, "Its values were not compared."):
        viewer.send("call", number)
        assert (banner(viewer), viewer.boxes("culprit")) == (verdict, [])
        assert caption(viewer).endswith(words)
    viewer.send("show_value", "logits")
    viewer.send(*verdict["goal"])
    assert (viewer.screen["calls"]["open"], viewer.inspected) == (4, ("fault", "old"))
    viewer.send("show_value", "logits")
    viewer.send("why", ["logits", None])
    viewer.send("fill_in", 0)
    assert "fault" in viewer.screen["tables"]["table"]["extras"]["why"]["answer"]


def test_a_wrong_input_is_selected_and_no_node_is_blamed():
    viewer = Viewer(recorded(decoder(), stale()).check_cache())
    assert banner(viewer)["title"].startswith("Call 3 gets a wrong 'past_key_values.1.value'")
    assert viewer.inspected == ("values_1", "past_key_values.1.value")
    assert (marks(viewer)[3], viewer.boxes("culprit")) == (["failure", "culprit"], [])
    assert "Only its inputs were checked." in caption(viewer)
    assert "Findings" not in dict(viewer.screen["tables"]["tabs"])


def test_a_sound_check_says_so_until_the_run_is_edited():
    viewer = Viewer(recorded(decoder()).check_cache())
    assert banner(viewer)["title"] == "No culprit: the cache changes nothing in 7 calls."
    assert (banner(viewer)["tone"], marks(viewer)) == ("good", {0: ["uncompared"]})
    viewer.send("move", "back")
    viewer.send("show_value", "h2")
    viewer.send("fill", ["h2", "0"])
    assert banner(viewer) is None


def test_a_comparison_has_a_blame_in_each_call_until_the_tokens_part():
    sound = ox.decode(decoder(), PROMPT, 12)
    comparison = ox.compare(ox.decode(decoder("position"), PROMPT, 12), sound)
    viewer, other = Viewer(comparison), comparison.first_other_token
    assert viewer.screen["calls"]["open"] == comparison.call == 1
    assert "token" in marks(viewer)[other]
    assert [n for n, kinds in marks(viewer).items() if "uncompared" in kinds] == [
        *range(other + 1, 12)
    ]
    assert [n for n, error in enumerate(column(viewer, 2)) if error] == [*comparison.errors]
    viewer.send("call", 0)
    assert 'Its own verdict is "No culprit' in caption(viewer)
    assert (banner(viewer)["tone"], dict(viewer.screen["tables"]["tabs"])["Findings"]) == ("bad", 0)


def test_calls_without_tokens_have_only_numbers_and_marks():
    assert (
        Viewer(streamed([0, 1, 2]).check_cache()).screen["calls"]["calls"] == [[[], "", "", []]] * 3
    )
    viewer = Viewer(streamed([0, 1, 2, 2, 4]).check_cache())
    assert (marks(viewer), viewer.inspected[1]) == ({3: ["culprit"], 4: ["uncompared"]}, "h")


def test_a_step_or_another_call_does_not_send_the_strip_again():
    widget = ox.show(streamed(range(2560)))
    base = widget._calls
    widget._presenter.handle("call", 2000)
    assert widget._calls is base
    assert widget._calls_patch == {"fields": {"open": {"value": 2000}}}
    assert len(to_json(base)) < 20 * 2560


def test_copied_code_reads_the_open_call_from_the_viewers_file(tmp_path):
    calls, path = ox.decode(decoder(), PROMPT, 3), tmp_path / "calls.onnxtrace"
    calls.save(path)
    viewer = Viewer(ox.open_trace(path), sealed=True, file=path)
    viewer.send("call", 2)
    viewer.send("show_value", "p1")
    np.testing.assert_array_equal(copied(viewer), calls[2]["p1"])
    viewer.send("move", "back")
    assert not viewer.screen["inspector"]["value"]["editable"]


def test_calls_can_be_of_two_models_which_keep_their_own_breakpoints():
    first, later = (
        series_of(ox.decode(model, PROMPT, 2)) for model in (decoder(), decoder("position"))
    )
    viewer = Viewer(Calls(replace(first, runs=[first.runs[0], later.runs[1]])))
    viewer.send("add_breakpoint", "head")
    viewer.send("call", 1)
    viewer.send("show_value", "off")
    assert viewer.inspected == ("fault", "off")
    assert dict(viewer.screen["tables"]["tabs"])["Breakpoints"] == 0
    viewer.send("call", 0)
    assert dict(viewer.screen["tables"]["tabs"])["Breakpoints"] == 1


def test_no_calls_print_as_text():
    calls = ox.Session(decoder()).calls
    assert calls._repr_mimebundle_() is None
    with pytest.raises(ox.InputError, match="no calls to show"):
        ox.show(calls)


def test_a_report_says_which_call_its_picture_shows(tmp_path):
    widget = ox.show(recorded(decoder(), stale()).check_cache())
    widget._presenter.handle("call", 1)
    widget.save(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "<pre>Call 3 gets a wrong" in text
    assert "The graph shows call 1." in text


def test_logits_that_are_nan_name_no_token():
    calls = ox.decode(decoder("overflow"), PROMPT, 10, precision="float16")
    assert [tokens[0][1] for tokens in column(Viewer(calls), 0)][8:] == ["", "NaN"]
