"""The line of Python that each operation is given."""

import inspect
import runpy

import onnxscope as ox
from onnxscope.pytorch.log import Line
from tests.pytorch.support import steps

SOURCE = """\
def helper(x):
    return x * 2

def forward(self, x):
    y = self.f(helper(x))
    if y.ndim:
        y = (
            y.sin()
        )
    return y
"""


def lines_of(module_of, path, source, x, **members):
    path.write_text(source, encoding="utf-8")
    module = module_of(runpy.run_path(str(path))["forward"], **members)
    return [each.line for each in steps(ox.capture(module, x))]


def test_the_innermost_line_outside_pytorch(nn, module_of, x, tmp_path):
    lines = lines_of(module_of, tmp_path / "model.py", SOURCE, x, f=nn.Linear(4, 4))
    assert lines == [
        Line("model.py", 2, "return x * 2", indent=4, function=1),
        Line("model.py", 5, "y = self.f(helper(x))", indent=4, function=4),
        Line("model.py", 8, "y.sin()", indent=12, function=4),
    ]
    assert str(lines[0]) == "model.py:2: return x * 2"


def test_a_module_of_pytorchs_own_gets_the_callers_line(nn, x):
    capture, number = ox.capture(nn.Tanh(), x), inspect.currentframe().f_lineno
    assert steps(capture)[0].line[:2] == ("test_lines.py", number)


def test_equal_functions_in_two_files(module_of, x, tmp_path):
    """Python holds their code to be equal."""
    parts = {}
    for name in "ab":
        (tmp_path / f"{name}.py").write_text("def forward(self, x):\n    return -x\n")
        parts[name] = module_of(runpy.run_path(str(tmp_path / f"{name}.py"))["forward"])
    capture = ox.capture(module_of(lambda self, x: self.b(self.a(x)), **parts), x)
    assert [each.line.file for each in steps(capture)] == ["a.py", "b.py"]


def test_a_file_that_was_edited_and_loaded_again(module_of, x, tmp_path):
    for text in ("return x + 1", "return x + 100"):
        source = f"def forward(self, x):\n    {text}\n"
        assert lines_of(module_of, tmp_path / "model.py", source, x)[0].text == text


def test_text_stays_printable_and_short(module_of, x, tmp_path):
    source = f"def forward(self, x):\n    return -x  # \x1b[2J{'é' * 500}\n"
    (line,) = lines_of(module_of, tmp_path / "m\x1b.py", source, x)
    assert str(line) == r"m\x1b.py:2: return -x  # \x1b[2J" + "é" * 183


def test_code_without_a_file(module_of, x):
    (step,) = steps(ox.capture(module_of(eval("lambda self, x: -x")), x))
    assert str(step.line) == "<string>:1"
