"""A sweep debugs the samples and the models that it compared, or says that they have changed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnxscope as ox
from tests.support.files import exported
from tests.support.models import chain, floats, normal
from tests.sweeping.support import skewed_root


def test_arrays_that_were_filled_again():
    samples = [{"x": floats(x)} for x in range(30, 0, -1)]
    result = ox.sweep(chain(), samples, candidate={"new_ops": {"Sqrt": skewed_root}})
    for sample in samples[:21]:
        sample["x"][:] = 0
    del samples[25:]
    assert [result.debug(index).values["x"][0] for index in (0, 21)] == [30, 9]
    for index in (20, 25):
        with pytest.raises(ox.InputError, match=f"Sample {index} has changed"):
            result.debug(index)


def test_a_file_of_inputs_that_was_saved_again(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, x=floats(4))
    result = ox.sweep(chain(), tmp_path, candidate="float16")
    np.savez(tmp_path / "a", x=floats(4))
    np.savez(tmp_path / "b", x=floats(5))
    assert result.debug(0).values["x"].tolist() == [4]
    with pytest.raises(ox.InputError, match=r"b\.npz', has changed"):
        result.debug(1)


def test_a_baseline_that_was_exported_again(tmp_path):
    model, baseline = exported(tmp_path / "a"), exported(tmp_path / "b", seed=1)
    result = ox.sweep(model, [[normal(2, 256)]], baseline=baseline)
    exported(tmp_path / "b")
    (debugger := result.debug()).resume()
    assert (result.ok, debugger.comparison.ok) == (False, False)


def test_a_model_that_is_exported_again_before_a_worker_has_loaded_it(tmp_path):
    def samples():
        exported(tmp_path, seed=1, location="./m.data")
        yield [normal(2, 256)]

    with ThreadPoolExecutor(1) as pool, pytest.raises(ox.InputError, match="was overwritten"):
        ox.sweep(exported(tmp_path), samples(), candidate="float16", executor=pool)
