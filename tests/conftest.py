import importlib.util
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from onnxscope.runtime.sessions import registered
from tests.support.requirements import ON_GPU, unavailable

if importlib.util.find_spec("hypothesis"):  # tests/device runs without it.
    from hypothesis import HealthCheck, settings

    # CI draws the same examples each time. `--hypothesis-profile=deep` searches further, and anew.
    _COMMON = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
    settings.register_profile("seeded", derandomize=True, max_examples=60, **_COMMON)
    settings.register_profile("deep", derandomize=False, max_examples=1500, **_COMMON)
    settings.load_profile("seeded")

EXPORTED = ("resnet50", "resnet50-qdq", "distilgpt2", "whisper-tiny-encoder", "flan-t5-small")


def pytest_addoption(parser):
    parser.addoption(
        "--all-cases",
        action="store_true",
        help="run every node case of ONNX on each device, not a sample",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need PyTorch or a model that it exports, and those that use CUDA."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        words = {each for each in parameters if isinstance(each, str)}
        if not words.isdisjoint(EXPORTED) or "traced" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.pytorch)
        if "cuda" in (*words, *getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.cuda)


def pytest_report_header():
    return f"cuda: {'a GPU' if ON_GPU else 'CuPy emulated on the CPU, not a GPU'}"


@pytest.fixture(scope="session", autouse=True)
def emulation_error(request):
    """Emulate CuPy before the first test, since it is too late once any has imported it."""
    wanted = {name for item in request.session.items for name in getattr(item, "fixturenames", ())}
    if not ON_GPU and wanted & {"cuda", "device"}:
        try:
            import tests.support.cupy_on_cpu  # noqa: F401
        except (ImportError, RuntimeError) as error:
            return error
    return None


@pytest.fixture(scope="session")
def cuda(emulation_error):
    """The name of a CUDA device: a GPU with ONNXSCOPE_GPU=1, else CuPy emulated on the CPU."""
    if emulation_error:
        unavailable(f"CuPy cannot be emulated here: {emulation_error}")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


@pytest.fixture
def register(monkeypatch):
    """`register_device`, for the length of one test."""
    monkeypatch.setattr(registered, "_OPENERS", {})
    return registered.register_device


@pytest.fixture(scope="session")
def real_model():
    """Return a function from a name in benchmarks/make_models.py to its path and inputs."""

    from filelock import FileLock

    from benchmarks.make_models import CACHE, build

    def get(name):
        inputs = CACHE / name / "inputs.npz"
        can_export = all(map(importlib.util.find_spec, ("torch", "transformers")))
        if name in EXPORTED and not (inputs.exists() or can_export):
            unavailable(f"exporting {name} needs `pip install -r benchmarks/requirements.txt`")
        try:
            with FileLock(CACHE / "lock"):  # Another worker may be building it.
                return build(name, CACHE), dict(np.load(inputs))
        except OSError as error:
            unavailable(f"{name} cannot be downloaded: {error}")

    return get


@pytest.fixture(scope="session")
def traced():
    """The module tests.support.traced, which imports PyTorch."""
    if not importlib.util.find_spec("torch"):
        unavailable("PyTorch needs `pip install -r benchmarks/requirements.txt`")
    return importlib.import_module("tests.support.traced")


@pytest.fixture(scope="session")
def frozen(traced, tmp_path_factory):
    """A module, and its export with a frozen branch."""
    return traced.Frozen(tmp_path_factory.mktemp("frozen"))


@pytest.fixture(scope="session")
def installed_wheel(tmp_path_factory):
    """Build the wheel from the source archive, and unpack it over this environment.

    Return the variables that put it to use.
    """
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder]
    subprocess.run(build, cwd=Path(__file__).parent.parent, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    (prefix,) = (folder / "site").glob("*.data/data")
    return {
        "PYTHONPATH": str(folder / "site"),
        "PATH": str(folder / "no-programs"),
        "JUPYTER_PATH": str(prefix / "share/jupyter"),
        "JUPYTER_CONFIG_PATH": str(prefix / "etc/jupyter"),
    }


@pytest.fixture(scope="session")
def custom_op_library(tmp_path_factory):
    """The path of a library for ONNX Runtime that has the operator test.custom.Cube."""
    if not shutil.which("g++"):
        unavailable("a library of custom operators needs g++")
    source = Path(__file__).parent / "support/custom_op.cc"
    library = tmp_path_factory.mktemp("library") / "libcube.so"
    subprocess.run(["g++", "-shared", "-fPIC", source, "-o", library], check=True)
    return library
