"""The built wheel, used from another folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import onnxscope as ox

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


def test_recording_and_comparing_need_only_numpy_and_onnx(python):
    code = "from onnxscope.cli import main; sys.exit(main(['demo', '--no-lab']))"
    assert "Culprit: /norm/Pow" in python(code, without=EXTRAS + DISPLAY)


def test_importing_loads_nothing_heavy(python):
    assert set(python("import onnxscope; print(*sys.modules)").split()).isdisjoint(EXTRAS + DISPLAY)


def test_no_module_shares_a_name_with_a_public_function():
    assert {path.stem for path in Path(ox.__file__).parent.rglob("*")}.isdisjoint(ox.__all__)
