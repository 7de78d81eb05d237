"""The built wheel, used from another folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import onnxscope as ox
from tests.support.journey import LOOK, RECORD

EXTRAS = ["cupy", "jupyterlab", "onnxruntime", "pandas"]
DISPLAY = ["IPython", "anywidget", "graphviz", "ipywidgets", "pygraphviz", "traitlets"]


@pytest.fixture
def python(installed_wheel, tmp_path):
    def run(code, without=()):
        block = f"import sys; sys.modules.update(dict.fromkeys({list(without)}))\n"
        command = [sys.executable, "-c", block + code]
        return subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | installed_wheel, text=True
        )

    return run


def test_it_draws_without_node_dot_or_an_extra(python, installed_wheel):
    code = """
import onnxscope as ox, onnxscope.example
widget = ox.show(ox.record(ox.example.MODEL))
print(ox.__file__, "Gemm" in widget.to_svg(), "createGraph" in widget._esm)"""
    package = Path(installed_wheel["PYTHONPATH"], "onnxscope")
    assert python(code, without=EXTRAS).strip() == f"{package / '__init__.py'} True True"
    assert (package / "py.typed").exists()
    assert max(path.stat().st_size for path in package.rglob("*")) < 300_000


def test_the_demo_needs_no_extra_and_no_widgets(python):
    code = "from onnxscope.cli import main; sys.exit(main(['demo', '--no-lab']))"
    assert "Culprit: /norm/Pow" in python(code, without=EXTRAS + DISPLAY)


def test_a_run_travels_from_a_bare_server_to_another_process(python):
    bare = """
class OnlyNumpyAndOnnx:
    allowed = {"onnxscope", "numpy", "onnx", "google", "ml_dtypes", "typing_extensions"}
    def find_spec(self, name, *rest):
        top = name.partition(".")[0]
        if top not in self.allowed | sys.stdlib_module_names and not top.startswith("_"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, OnlyNumpyAndOnnx())"""
    python(bare + RECORD)
    assert python(LOOK).split() == ["/norm/Pow"] * 2


def test_importing_loads_nothing_heavy(python):
    loaded = python("from onnxscope import *; print(*sys.modules)").split()
    assert set(loaded).isdisjoint([*EXTRAS, *DISPLAY, "re2", "safetensors"])


def test_no_module_shares_a_name_with_a_public_function():
    assert {path.stem for path in Path(ox.__file__).parent.rglob("*")}.isdisjoint(ox.__all__)
