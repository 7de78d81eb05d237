import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxscope.model.standalone import TensorWriter

TYPES = (np.float32, np.bool_, np.complex64, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.uint2)


@pytest.mark.parametrize("dtype", TYPES)
def test_onnx_reads_back_a_tensor_that_went_beside_the_file(dtype, tmp_path):
    array = (np.arange(41 * 51).reshape(41, 51) % 4).astype(dtype).T
    writer = TensorWriter(tmp_path / "model.onnx", [array], limit=1)
    for tensor in [writer.tensor(array, name) for name in "ab"]:
        assert not tensor.raw_data
        read = onnx.numpy_helper.to_array(tensor, str(tmp_path))
        np.testing.assert_array_equal(read, array, strict=True)
