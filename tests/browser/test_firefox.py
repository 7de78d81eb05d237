"""A report in Firefox, since its reader may have any browser."""

import onnxscope as ox
from onnxscope import example
from tests.support.firefox import find_firefox, running_firefox
from tests.support.requirements import unavailable

_IS_DRAWN = """[...document.querySelectorAll(".ox-inspector canvas")].some(canvas => canvas.width &&
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean))"""


def test_a_report_opens_on_its_culprit_and_answers_clicks(tmp_path):
    if not find_firefox():
        unavailable("Firefox is missing: put it on the PATH or in $FIREFOX")
    comparison = ox.compare(ox.record(example.MODEL, example.INPUTS), example.EXPECTED)
    ox.show(comparison).save(report := tmp_path / "report.html")
    with running_firefox(tmp_path / "profile") as tab:
        tab.goto(report.as_uri())
        tab.element(".ox-banner", "Culprit: /norm/Pow")
        tab.element(".ox-box.ox-culprit.ox-selected", "Pow")
        tab.wait_for(_IS_DRAWN)
        tab.click(".ox-box.ox-node", "ReduceMean")
        tab.element(".ox-inspector .ox-label", "ReduceMean")
        tab.click("[role=tab]", "Profile")
        tab.element("[role=tabpanel][aria-label=Profile] tbody tr")
        assert tab.errors == []
