"""Values on a GPU. Skipped where there is none."""

import numpy as np
import pytest

import tenon
from onnxruntime_test.python import graphs

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)


@pytest.fixture
def session():
    try:
        tenon.OrtValue.ortvalue_from_numpy(X, "cuda")
    except tenon.EPFail as error:
        pytest.skip(str(error))
    return tenon.InferenceSession(graphs.RELU, providers=["CUDAExecutionProvider"])


def test_bound_values_stay_on_the_gpu(session):
    x = tenon.OrtValue.ortvalue_from_numpy(X, "cuda")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y", "cuda")
    for factor in (1, -1, 2):
        x.update_inplace(factor * X)
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == "cuda"
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], np.maximum(factor * X, 0))


def test_tensors_of_pytorch_pass_through_dlpack_without_a_copy(session):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X).cuda()
    value = tenon.OrtValue.from_dlpack(x)
    assert value.data_ptr() == x.data_ptr()
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "cuda")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    (result,) = binding.get_outputs()
    y = torch.from_dlpack(result)
    assert y.data_ptr() == result.data_ptr()
    assert torch.equal(y, x.relu())


def test_a_request_follows_the_work_on_the_callers_stream(session):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    session.set_providers([("CUDAExecutionProvider", {"user_compute_stream": stream.cuda_stream})])
    with torch.cuda.stream(stream):
        x, y = torch.zeros(2, 2, 3, device="cuda")
        binding = session.io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
        binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
        for count in range(1, 5):
            x += 1
            session.run_with_iobinding(binding)
            assert y.tolist() == [[count] * 3] * 2
