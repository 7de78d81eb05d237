import pytest

from onnxscope.values import only_on_host


@pytest.fixture
def place(device):
    """Put an array on the device under test. The GPU is the last one, so not the current one."""
    if device == "cpu":
        return lambda array: array
    import cupy

    def upload(array):
        with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1):
            return array if only_on_host(array.dtype) else cupy.asarray(array)

    return upload
