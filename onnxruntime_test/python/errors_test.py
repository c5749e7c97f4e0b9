"""An exception names the cause and the way out."""

import threading

import numpy as np
import pytest

import tenon
from onnxruntime_test.python import graphs

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.ones((2, 3), np.float32)


@pytest.fixture
def relu():
    return tenon.InferenceSession(graphs.RELU)


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (None, {"x": np.ones((2, 3))}, r'"x" must be float32, not float64; .*astype\("float32"\)'),
        (None, {"x": np.array([["a"] * 3])}, '"x" must be float32, not str'),
        (None, {"x": [[1, 2, 3], [4]]}, '"x" is a ragged list; pad its rows'),
        (None, {"x": [[1, None, 3]]}, '"x" must be an array or a nested list of float32 numbers'),
        (None, {"x": "text"}, "this str holds something else"),
        (None, {"x": None}, '"x" was given no value'),
        (None, {"x": X.T}, r'"x" must have shape \[rows,3\], not \[3,2\]'),
        (None, {"X": X}, 'no input "X"; it has "x"'),
        (None, {0: X}, "name must be a str, not 0"),
        (None, {}, '"x" is missing'),
        (None, X, "input_feed must be a dict"),
        (["z"], {"x": X}, 'no output "z"; it has "y"'),
        ("y", {"x": X}, "output_names must be a list of names or None, not 'y'"),
    ],
)
def test_a_wrong_request(relu, outputs, feed, message):
    with pytest.raises(tenon.InvalidArgument, match=message):
        relu.run(outputs, feed)
    assert (relu.run(None, {"x": X})[0] == X).all()


@pytest.mark.parametrize("number", [1.5, 256, -1, float("nan"), float("inf")])
def test_a_list_is_never_rounded_or_wrapped(number):
    session = tenon.InferenceSession(graphs.identity("uint8"))
    with pytest.raises(tenon.InvalidArgument, match=f"cannot hold {number}; .* from 0 to 255"):
        session.run(None, {"x": [1, number]})


@pytest.mark.parametrize(
    ("options", "name", "value", "kind", "message"),
    [
        (tenon.SessionOptions, "intra_op_num_thread", 1, AttributeError, "'intra_op_num_threads'"),
        (tenon.SessionOptions, "speed", 1, AttributeError, "'speed'; choose from .*enable_cpu"),
        (tenon.RunOptions, "terminated", True, AttributeError, "did you mean 'terminate'"),
        (tenon.SessionOptions, "intra_op_num_threads", "4", TypeError, "type int, not '4'"),
        (tenon.SessionOptions, "graph_optimization_level", 7, TypeError, "GraphOptimizationLevel"),
        (tenon.SessionOptions, "execution_mode", 7, TypeError, "ExecutionMode"),
    ],
)
def test_a_wrong_option(options, name, value, kind, message):
    with pytest.raises(kind, match=message):
        setattr(options(), name, value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"providers": ["CudaProvider"]}, f"unknown provider 'CudaProvider'; Tenon has '{CPU}'"),
        ({"providers": [(CUDA, {"deviceid": 0})]}, "'deviceid'; did you mean 'device_id'"),
        ({"providers": [(CUDA, {"device_id": -1})]}, "device_id must be from 0 up"),
        ({"providers": [CPU], "provider_options": []}, "a dict for each provider"),
        ({"providers": [(CPU, {})], "provider_options": [{}]}, "only names"),
        ({"providers": [(CPU, 0)]}, "must be a dict"),
    ],
)
def test_a_wrong_provider(relu, arguments, message):
    with pytest.raises(tenon.InvalidArgument, match=message):
        tenon.InferenceSession(graphs.RELU, **arguments)
    with pytest.raises(tenon.InvalidArgument, match=message):
        relu.set_providers(**arguments)
    assert relu.get_providers() == [CPU]


def test_without_cuda_there_is_a_warning_and_the_cpu(python, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = f"""
        import sys, tenon
        from onnxruntime_test.python import graphs
        sys.stderr = sys.stdout
        cuda = ("{CUDA}", {{"arena_extend_strategy": "kSameAsRequested", "use_tf32": False}})
        session = tenon.InferenceSession(graphs.RELU, providers=[cuda, "{CPU}"])
        print(session.get_providers(), *session.run(None, {{"x": [[1, -1, 2]]}}))
    """
    printed = python(code=code)
    assert printed.startswith(f"<string>:6: UserWarning: {CUDA} is skipped for the next provider")
    assert printed.endswith(f"['{CPU}'] [[1. 0. 2.]]")


@pytest.mark.parametrize(
    ("model", "kind", "message"),
    [
        ("no/such.onnx", tenon.NoSuchFile, "no/such.onnx"),
        ("no/\udcff.onnx", tenon.NoSuchFile, "no/\ufffd.onnx"),
        (graphs.RELU[:40], tenon.InvalidGraph, "truncated|damaged"),
        (graphs.model("g (float x) => (float y) { y = Guess(x) }"), tenon.Unsupported, "Guess"),
        (None, TypeError, "a model is a path or bytes"),
    ],
    ids=["missing", "not UTF-8", "truncated", "unsupported", "none"],
)
def test_a_wrong_model(model, kind, message):
    with pytest.raises(kind, match=message):
        tenon.InferenceSession(model)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: tenon.OrtValue.ortvalue_from_numpy(X.astype(complex)), "no tensors of complex128"),
        (lambda: tenon.OrtValue.ortvalue_from_numpy([1]), "not list; use numpy.asarray"),
        (lambda: tenon.OrtValue.ortvalue_from_numpy(X, "tpu"), "unknown device type 'tpu'"),
        (lambda: tenon.OrtValue.ortvalue_from_numpy(X).update_inplace(X.T), r"from float\[3,2\]"),
        (lambda: tenon.OrtValue.ortvalue_from_numpy_with_onnx_type(X, 16), "the same width"),
        (lambda: tenon.OrtValue.ortvalue_from_shape_and_type([-1], np.float32), "-1"),
        (
            lambda: tenon.OrtValue.ortvalue_from_shape_and_type([1], 8),
            "must be made from its strings",
        ),
        (lambda: tenon.OrtValue.from_dlpack(X.T), "must be a contiguous tensor"),
        (lambda: tenon.OrtValue.from_dlpack([1]), "cannot share this list"),
    ],
)
def test_a_wrong_value(action, message):
    with pytest.raises(tenon.InvalidArgument, match=message):
        action()


def test_a_wrong_binding(relu):
    binding, y = relu.io_binding(), np.zeros(6, np.float32)
    with pytest.raises(tenon.InvalidArgument, match="needs data"):
        binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0)
    with pytest.raises(tenon.InvalidArgument, match="needs an element_type and a shape"):
        binding.bind_output("y", buffer_ptr=y.ctypes.data)
    with pytest.raises(tenon.InvalidArgument, match="the session has no device"):
        binding.bind_output("y", "cuda")
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, [6], y.ctypes.data)
    with pytest.raises(tenon.InvalidArgument, match=r"is float\[2,3\], but .* is float\[6\]"):
        relu.run_with_iobinding(binding)
    relu.set_providers([CPU])
    with pytest.raises(tenon.InvalidArgument, match="belongs to another session"):
        relu.run_with_iobinding(binding)


def test_a_binding_in_use_cannot_be_changed():
    session, options = tenon.InferenceSession(graphs.COUNT), tenon.RunOptions()
    binding = session.io_binding()
    binding.bind_cpu_input("trips", 2**62)
    binding.bind_cpu_input("start", 0)
    binding.bind_output("end")
    arguments = [tenon.Cancelled, session.run_with_iobinding, binding, options]
    runner = threading.Thread(target=pytest.raises, args=arguments, daemon=True)
    runner.start()
    with pytest.raises(tenon.InvalidArgument, match="in use by a request"):
        while runner.is_alive():
            binding.bind_output("end")
    options.terminate = True
    runner.join()
