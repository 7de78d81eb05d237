"""These tests need only pytest, NumPy, onnx, ONNX Runtime and CuPy.

Unless ONNXSCOPE_GPU=1, "cuda" is the real CuPy wheel emulated on the CPU, not a GPU.
"""

import gc

import pytest

from tests.support.requirements import ON_GPU


@pytest.fixture
def counters(cuda):
    """Launches and transfers, which only the emulator counts."""
    if ON_GPU:
        pytest.skip("only the emulator counts launches and transfers")
    from tests.support.cupy_on_cpu import counters

    return counters


@pytest.fixture
def cupy(cuda):
    import cupy

    return cupy


@pytest.fixture
def limit_memory(cupy):
    """Return a function that makes the GPU as small as so many MiB."""
    pool = cupy.get_default_memory_pool()

    def limit(mebibytes):
        gc.collect()
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + mebibytes * 2**20)

    yield limit
    pool.set_limit(size=0)
