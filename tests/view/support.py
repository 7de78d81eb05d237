from xml.etree import ElementTree

from onnxscope.view.presenter import Presenter


class Viewer:
    """Stands in for the browser."""

    def __init__(self, subject, **options):
        self.screen = {}
        self.presenter = Presenter(subject, self.screen.update, **options)
        self.presenter.repaint()

    def send(self, action, target=None):
        self.presenter.handle(action, target)
        assert not self.screen["controls"]["message"]

    def settle(self):
        while self.screen["controls"]["busy"]:
            self.send("proceed")

    def boxes(self, state):
        svg = ElementTree.fromstring(self.screen["graph"]["svg"])
        found = (e for e in svg if {"ox-box", f"ox-{state}"} <= set(e.get("class").split()))
        return [element.find("{*}title").text for element in found]

    @property
    def inspected(self):
        inspector = self.screen["inspector"]
        return inspector["node"] and inspector["node"]["label"], inspector["value"]["name"]

    @property
    def crumbs(self):
        return [crumb["label"] for crumb in self.screen["graph"]["crumbs"]]
