"""What a program may expect of either runtime. Every test runs on both."""

import ctypes
import gc
import importlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from onnxruntime_test.python import graphs

CPU = "CPUExecutionProvider"
X = np.array([[-1, 2, -3], [4, -5, 6]], np.float32)
Y = np.array([[0, 2, 0], [4, 0, 6]], np.float32)


@pytest.fixture(params=["tenon", pytest.param("onnxruntime", marks=pytest.mark.peer)])
def ort(request):
    return importlib.import_module(request.param)


@pytest.fixture
def relu(ort):
    return ort.InferenceSession(graphs.RELU)


def assert_same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes])
def test_loads_a_string_a_path_or_bytes(ort, form, tmp_path):
    path = tmp_path / "mödel.onnx"
    path.write_bytes(graphs.RELU)
    session = ort.InferenceSession(form(path))
    assert_same(session.run(None, {"x": X})[0], Y)
    assert session._model_path == (None if form is Path.read_bytes else str(path))


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [CPU]},
        {"providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": [CPU], "provider_options": [{}]},
    ],
)
def test_providers(ort, arguments):
    session = ort.InferenceSession(graphs.RELU, **arguments)
    session.set_providers(**arguments)
    assert session.get_providers() == [CPU]
    assert session.get_provider_options() == {CPU: {}}
    assert_same(session.run(None, {"x": X})[0], Y)


def test_a_missing_provider_warns_and_the_next_is_used(ort):
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        session = ort.InferenceSession(graphs.RELU, providers=["TensorrtExecutionProvider", CPU])
    assert session.get_providers() == [CPU]


def test_module_functions(ort):
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(2)
    assert ort.get_available_providers()[-1] == CPU
    has_cuda = "CUDAExecutionProvider" in ort.get_available_providers()
    assert ort.get_device() == ("GPU" if has_cuda else "CPU")


def test_describes_the_model(ort):
    def described(values):
        return [(value.name, value.type, value.shape) for value in values]

    session = ort.InferenceSession(graphs.SUM_AND_PRODUCT)
    shape = ["batch", None, 2]
    assert described(session.get_inputs()) == [("a", "tensor(float)", shape)]
    assert described(session.get_overridable_initializers()) == [("b", "tensor(float)", [2])]
    assert described(session.get_outputs()) == [
        ("sum", "tensor(float)", shape),
        ("product", "tensor(float)", shape),
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("tests", "pair", 3)
    assert meta.custom_metadata_map == {"colour": "red"}


def test_a_free_dimension_can_be_overridden(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("rows", 2)
    assert ort.InferenceSession(graphs.RELU, options).get_inputs()[0].shape == [2, 3]


def test_chooses_outputs_and_overrides_initializers(ort):
    session = ort.InferenceSession(graphs.SUM_AND_PRODUCT)
    a = np.array([[[1, 2]]], np.float32)
    assert_array_equal(session.run([], {"a": a}), [[[[11, 22]]], [[[10, 40]]]])
    assert_array_equal(session.run(["product", "sum"], {"a": a}), [[[[10, 40]]], [[[11, 22]]]])
    results = session.run(output_names=["sum"], input_feed={"a": a, "b": a[0, 0]})
    assert_array_equal(results, [[[[2, 4]]]])


@pytest.mark.parametrize(
    "element",
    ["float", "double", "float16", "bool"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)],
)
def test_element_types(ort, element):
    session = ort.InferenceSession(graphs.identity(element))
    x = np.arange(6).reshape(2, 3).astype({"float": "float32"}.get(element, element))
    assert session.get_inputs()[0].type == f"tensor({element})"
    assert_same(session.run(None, {"x": x})[0], x)


@pytest.mark.parametrize(
    "x",
    [X.T, X[::-1, ::2], np.broadcast_to(X, (4, 2, 3)), X[:0], np.array(7, np.float32)],
    ids=["transposed", "strided", "broadcast", "empty", "0-d"],
)
def test_layouts(ort, x):
    assert_same(ort.InferenceSession(graphs.identity("float")).run(None, {"x": x})[0], x)


def test_nested_lists(relu):
    assert_same(relu.run(None, {"x": X.tolist()})[0], Y)


def test_sequences(ort):
    session = ort.InferenceSession(graphs.APPEND)
    assert session.get_inputs()[0].type == "seq(tensor(float))"
    (longer,) = session.run(None, {"list": [X, X[0]], "item": Y})
    for actual, expected in zip(longer, [X, X[0], Y], strict=True):
        assert_same(actual, expected)


def test_optionals(ort):
    session = ort.InferenceSession(graphs.OPTIONAL)
    assert session.get_inputs()[0].type == "optional(tensor(float))"
    assert session.run(None, {"x": None}) == [None]
    assert_same(session.run(None, {"x": X[0, :2]})[0], X[0, :2])


def test_outputs_outlive_the_session_and_later_runs(ort):
    session = ort.InferenceSession(graphs.RELU)
    (first,) = session.run(None, {"x": X})
    session.run(None, {"x": -X})
    del session
    gc.collect()
    first += 1
    assert_same(first, Y + 1)


def test_threads_share_a_session(relu):
    feeds = [np.full((rows, 3), rows, np.float32) for rows in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: relu.run(None, {"x": x})[0], feeds)
    for result, feed in zip(results, feeds, strict=True):
        assert_same(result, feed)


def test_another_thread_terminates_a_run(ort):
    session, options = ort.InferenceSession(graphs.COUNT), ort.RunOptions()
    feed = {"trips": np.array(2**62), "start": np.array(0, np.float32)}
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(Exception, match=r"terminate|cancelled"):
        session.run(None, feed, options)
    options.terminate = False
    assert session.run(["end"], {**feed, "trips": np.array(3)}, options) == [3]


def test_defaults_of_options(ort):
    logging = {"log_severity_level": -1, "log_verbosity_level": 0, "logid": ""}
    run = {**logging, "terminate": False, "only_execute_path_to_fetches": False}
    session = {
        **logging,
        "enable_cpu_mem_arena": True,
        "enable_mem_pattern": True,
        "enable_mem_reuse": True,
        "enable_profiling": False,
        "execution_mode": ort.ExecutionMode.ORT_SEQUENTIAL,
        "execution_order": ort.ExecutionOrder.DEFAULT,
        "graph_optimization_level": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
        "inter_op_num_threads": 0,
        "intra_op_num_threads": 0,
        "optimized_model_filepath": "",
        "profile_file_prefix": "onnxruntime_profile_",
        "use_deterministic_compute": False,
        "use_per_session_threads": True,
    }
    for options, defaults in [(ort.RunOptions(), run), (ort.SessionOptions(), session)]:
        assert {name: getattr(options, name) for name in defaults} == defaults
    levels = ort.GraphOptimizationLevel.__members__.values()
    assert [int(level) for level in levels] == [0, 1, 2, 3, 99]


@pytest.mark.parametrize(("level", "nodes"), [("ORT_DISABLE_ALL", 2), ("ORT_ENABLE_BASIC", 1)])
def test_options_take_effect(ort, level, nodes, tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.intra_op_num_threads = options.inter_op_num_threads = 2
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = "g (float[1] x) => (float[1] y) <float[1] c = {2}> { d = Neg(c)  y = Add(x, d) }"
    session = ort.InferenceSession(graphs.model(model), options)
    assert session.run(None, {"x": X[1, :1]}) == [2]
    assert len(onnx.load(tmp_path / "saved.onnx").graph.node) == nodes
    kept = session.get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_profiling(ort, relu, tmp_path):
    assert relu.end_profiling() == ""
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "trace")
    session = ort.InferenceSession(graphs.RELU, options)
    session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["args"]["op_name"] for event in events if event["cat"] == "Node"] == ["Relu"]


def test_a_value_shares_its_array(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type()) == ([2, 3], "tensor(float)")
    assert (value.device_name(), value.element_type()) == ("cpu", onnx.TensorProto.FLOAT)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (x.ctypes.data, 24)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    value.update_inplace(Y)
    assert_same(x, Y)
    assert_same(np.asarray(value), Y)


def test_runs_with_values(ort, relu):
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    assert_same(relu.run(None, feed)[0], Y)
    assert_same(relu.run_with_ort_values(["y"], feed)[0].numpy(), Y)


def test_dlpack(ort):
    x = X.copy()
    value = ort.OrtValue.from_dlpack(x)
    assert value.__dlpack_device__() == (1, 0)
    assert value.data_ptr() == np.from_dlpack(value).ctypes.data == x.ctypes.data
    assert_same(np.from_dlpack(value), X)


def test_bfloat16_as_bits(ort):
    bits = np.array([0x3F80, 0xC000], np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    model = graphs.model("g (bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")
    assert_array_equal(ort.InferenceSession(model).run(None, {"x": value})[0], [1, -2])


@pytest.mark.parametrize("element_type", [np.float32, onnx.TensorProto.FLOAT])
def test_binds_raw_pointers(relu, element_type):
    x, y = X.copy(), np.zeros_like(X)
    binding = relu.io_binding()
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    for sign in (1, -1):
        x *= sign
        binding.synchronize_inputs()
        relu.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same(y, np.maximum(x, 0))


def test_binds_values(ort, relu):
    x = ort.OrtValue.ortvalue_from_numpy(X)
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding = ort.IOBinding(relu)
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    relu.run_with_iobinding(binding)
    assert binding.get_outputs()[0].data_ptr() == y.data_ptr()
    assert ctypes.string_at(y.data_ptr(), 24) == Y.tobytes()


def test_bindings_are_cleared_apart(ort):
    session = ort.InferenceSession(graphs.SUM_AND_PRODUCT)
    a = np.ones((1, 1, 2), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("a", a)
    binding.bind_ortvalue_input("b", ort.OrtValue.ortvalue_from_numpy(a[0, 0]))
    binding.bind_output("product")
    binding.clear_binding_outputs()
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [[[[2, 2]]]])

    binding.clear_binding_inputs()
    binding.bind_cpu_input("a", a)
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [[[[11, 21]]]])


def test_a_failed_run_leaves_the_session_usable(relu):
    with pytest.raises(ValueError, match="x"):
        relu.run(None, {})
    with pytest.raises(Exception, match="float"):
        relu.run(None, {"x": X.astype(np.float64)})
    assert_same(relu.run(None, {"x": X})[0], Y)
