import os
import subprocess
import sys

import pytest

import onnxscope as ox
from onnxscope.writing import replacing


@pytest.fixture
def earlier(tmp_path):
    (path := tmp_path / "file").write_bytes(b"earlier")
    return path


def write(path, failure=None):
    with replacing(path) as file:
        file.write(b"later")
        if failure:
            raise failure


def test_the_new_file_keeps_the_mode_and_the_links_of_the_old(earlier, tmp_path):
    earlier.chmod(0o600)
    (link := tmp_path / "link").symlink_to(earlier)
    write(link)
    assert (earlier.read_bytes(), earlier.stat().st_mode & 0o777) == (b"later", 0o600)
    assert link.is_symlink()


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "No space left"), ox.InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_things_as_they_were(failure, raised, earlier, tmp_path):
    with pytest.raises(raised):
        write(earlier, failure)
    assert (earlier.read_bytes(), list(tmp_path.iterdir())) == (b"earlier", [earlier])


def test_a_kill_leaves_the_earlier_file_whole(earlier):
    code = (
        "import os, pathlib, sys; from onnxscope.writing import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])) as file:\n"
        "    file.write(bytes(2**20)); file.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, earlier]).returncode == -9
    assert earlier.read_bytes() == b"earlier"


def test_only_a_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, why in ((".", "is a folder"), ("pipe", "not a regular"), ("a/b", "is no folder")):
        with pytest.raises(ox.InputError, match=why):
            write(tmp_path / name)
