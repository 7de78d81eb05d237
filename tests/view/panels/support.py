from tests.support.models import parse
from tests.view.support import Viewer


class Tab(Viewer):
    """A viewer with one tab open."""

    def __init__(self, subject, title):
        super().__init__(subject)
        self.settle()
        self.send("open_tab", title)

    @property
    def table(self):
        return self.screen["tables"]["table"]

    @property
    def titles(self):
        return [column["title"] for column in self.table["columns"]]

    def column(self, title):
        """Return one column of the window. Of a cell with a bar, only the text."""
        cells = [row["cells"][self.titles.index(title)] for row in self.table["rows"]]
        return [cell if isinstance(cell, str) else cell[0] for cell in cells]

    def selected(self, title):
        row = self.table["selected"]
        return None if row is None else self.column(title)[row - self.table["start"]]

    def row(self, title, text):
        return self.table["rows"][self.column(title).index(text)]

    def click(self, title, text):
        self.send("choose_row", self.row(title, text)["number"])
        self.settle()

    def press(self, title, text):
        """Press the button of a row."""
        self.send(*self.row(title, text)["action"][2:])
        self.settle()


def counting():
    """One step in each iteration: y = x + trips."""
    return parse("""
        counting (float x, int64 trips) => (float y) <float one = {1}> {
            [loop] y = Loop(trips, , x) <
                body = body (int64 i, bool go, float v) => (bool go, float w) {
                    [add] w = Add(v, one)
                }>
        }""")


def failing_in_a_loop():
    """The fourth iteration reads past the end of three elements."""
    return parse("""
        reading (float[3] x, float[3] unused, int64 trips) => (float[N] y, float[3] z) {
            [aside] z = Neg(unused)
            [prepare] table = Abs(x)
            [loop] y = Loop(trips, "") <
                body = body (int64 i, bool go) => (bool go, float item) {
                    [copy] index = Identity(i)
                    [read] item = Gather(table, index)
                }>
        }""")
