from xml.etree import ElementTree

from tests.view.support import Viewer


class GraphViewer(Viewer):
    """Also asks for the types and colours that come after a picture, as the browser does."""

    def __init__(self, subject):
        super().__init__(subject)
        self.fill_in()

    def fill_in(self):
        self.settle()
        while (backlog := self.screen["graph"]["backlog"]) is not None:
            self.send("fill_in", backlog)

    def colour(self, colouring):
        self.send("colour", colouring)
        self.fill_in()

    def node(self, name):
        return next(node for node in self.presenter.program.graph.walk() if node.name == name)

    def texts(self, kind, inner):
        """For each box or wire with an element of class `inner`: its tooltip and those texts."""
        found = {}
        for element in ElementTree.fromstring(self.screen["graph"]["svg"]):
            if f"ox-{kind}" in element.get("class").split():
                parts = [e for e in element.iter() if f"ox-{inner}" in e.get("class", "").split()]
                if parts:
                    found[element.find("{*}title").text] = [[*e.itertext()] for e in parts]
        return found

    def types(self):
        """The text on each wire, by value."""
        return {k.partition(": ")[0]: "".join(v[0]) for k, v in self.texts("wire", "type").items()}

    def figures(self):
        return {name: texts[0][1] for name, texts in self.texts("box", "figure").items()}
