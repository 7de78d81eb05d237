"""Run the notebooks and save their text outputs, which `make test` compares. Read the diff.

python -m scripts.save_outputs
"""

import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
NO_PROGRESS = {"ONNXSCOPE_PROGRESS": "0", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
MACHINE_BOUND = "nbval-ignore-output"  # The tag of a cell that prints hardware or times.


def as_text(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """Drop warnings, and widgets, which show as an error without their kernel."""
    for output in outputs:
        if "data" in output:
            output.update(data={"text/plain": output.data["text/plain"]}, metadata={})
    return [output for output in outputs if output.get("name") != "stderr"]


def save_outputs(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    notebook.metadata = {
        "kernelspec": notebook.metadata.kernelspec,
        "language_info": {"name": "python"},
    }
    for cell in notebook.cells:
        if MACHINE_BOUND in cell.metadata.get("tags", ()):
            cell.update(outputs=[], execution_count=None)
        elif cell.cell_type == "code":
            cell.outputs = as_text(cell.outputs)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.update(NO_PROGRESS)
    for each in sorted(NOTEBOOKS.glob("*.ipynb")):
        save_outputs(each)
