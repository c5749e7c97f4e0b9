"""Products of bytes are exact, and quantised graphs that become them keep their results.

Scales are powers of two, so that the unfused floats are exact too.
"""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from onnx.helper import make_node

import tenon
from onnxruntime_test.python.nodes import Node

TYPES = [(np.uint8, np.int8), (np.int8, np.uint8), (np.uint8, np.uint8), (np.int8, np.int8)]
WINDOWS = [
    ((2, 5, 9, 11), (7, 5, 1, 1), {}),
    ((1, 3, 7, 7), (13, 3, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((1, 4, 3, 4), (2, 4, 3, 3), {"pads": [2, 1, 0, 3]}),
    ((2, 3, 33, 41), (5, 3, 7, 7), {"pads": [3, 3, 3, 3], "strides": [2, 2]}),
    ((1, 8, 14, 14), (6, 4, 1, 1), {"strides": [2, 2], "group": 2}),
    ((1, 9, 300), (3, 9, 5), {"strides": [19], "dilations": [3]}),
    ((1, 2, 5, 6, 7), (3, 2, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1], "dilations": [2, 1, 1]}),
    ((1, 40, 24, 25), (300, 40, 2, 1), {"auto_pad": "SAME_UPPER"}),
]


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    random = np.random.default_rng(shape)
    return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def powers(*shape):
    return np.asarray(2.0 ** -np.random.default_rng(0).integers(5, 8, shape), np.float32)


def seven_bits(weights):
    """With the largest that the faster way takes, in every place of some filters."""
    middle = 128 if weights.dtype == np.uint8 else 0
    narrow = (weights.astype(int) - middle) // 2
    narrow[0], narrow[-1] = 64, -64
    return (narrow + middle).astype(weights.dtype)


@pytest.mark.parametrize("shape_weights", [np.copy, seven_bits])
@pytest.mark.parametrize(("image_type", "filter_type"), TYPES)
@pytest.mark.parametrize(("image", "filters", "attributes"), WINDOWS)
def test_a_convolution_is_exact(image, filters, attributes, image_type, filter_type, shape_weights):
    x, x_zero = integers(image_type, *image), integers(image_type)
    w, w_zero = shape_weights(integers(filter_type, *filters)), integers(filter_type, filters[0])
    centred = [x.astype(float) - x_zero, (w.astype(float).T - w_zero).T.copy()]
    (expected,) = Node("Conv", centred, **attributes).run()
    (actual,) = Node("ConvInteger", [x, w, x_zero, w_zero], fed=1, **attributes).run()
    assert_array_equal(actual, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize("weight", [64, 65, -64, -65, 127, -128])
@pytest.mark.parametrize("fed", [1, 2])
def test_no_sum_saturates(weight, fed):
    a, b = np.full((7, 70), 255, np.uint8), np.zeros((70, 19), np.int8)
    b[-2:, -1] = weight
    expected = a.astype(np.int32) @ b
    assert_array_equal(Node("MatMulInteger", [a, b], fed=fed).run()[0], expected)
    (image,) = Node("ConvInteger", [a.T[None].copy(), b.T[..., None].copy()], fed=fed).run()[0]
    assert_array_equal(image.T, expected)


def run_fused(nodes, feeds, constants, folder):
    """Checks the result against the unfused graph's, and gives the operators that ran."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = helper.make_graph(
        nodes, "g", inputs, [helper.make_empty_tensor_value_info("y")], weights
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21)]
    ).SerializeToString()
    plain, profiled = tenon.SessionOptions(), tenon.SessionOptions()
    plain.graph_optimization_level = tenon.GraphOptimizationLevel.ORT_DISABLE_ALL
    profiled.enable_profiling, profiled.profile_file_prefix = True, str(folder / "trace")
    session = tenon.InferenceSession(model, profiled)
    (expected,) = tenon.InferenceSession(model, plain).run(None, feeds)
    assert len(np.unique(expected)) > 5
    assert_array_equal(session.run(None, feeds)[0], expected, strict=True)
    events = json.loads((folder / session.end_profiling()).read_text())
    return [event["args"]["op_name"] for event in events if event.get("cat") == "Node"]


def dequantize(name, **attributes):
    inputs = [name, f"{name}_scale", f"{name}_zero"]
    return make_node("DequantizeLinear", inputs, [f"{name}_real"], **attributes)


def scalings(x, w, count):
    constants = {"w": w, "w_scale": powers(count), "w_zero": integers(w.dtype, count) // 8}
    constants |= {"x_scale": powers(), "x_zero": integers(x.dtype), "bias": powers(count) * 64}
    return constants | {"y_scale": np.float32(0.25), "y_zero": np.array(3, x.dtype)}


QUANTIZE = make_node("QuantizeLinear", ["real", "y_scale", "y_zero"], ["y"])


@pytest.mark.parametrize(("image_type", "filter_type"), TYPES[:2])
@pytest.mark.parametrize(("image", "filters", "attributes"), WINDOWS)
def test_a_quantised_convolution_is_one_step(
    image, filters, attributes, image_type, filter_type, tmp_path
):
    x, w = integers(image_type, *image), integers(filter_type, *filters)
    constants = scalings(x, w, len(w))
    conv = make_node("Conv", ["x_real", "w_real", "bias"], ["sums"], **attributes)
    nodes = [dequantize("x"), dequantize("w", axis=0), conv, make_node("Relu", ["sums"], ["real"])]
    assert run_fused([*nodes, QUANTIZE], {"x": x}, constants, tmp_path) == ["tenon.ScaledConv"]

    constants["bias"] = integers(np.int16, len(w)).astype(np.int32)
    inputs = [f"{name}{part}" for name in "xwy" for part in ("", "_scale", "_zero")]
    inputs.remove("y")
    linear = make_node("QLinearConv", [*inputs, "bias"], ["y"], **attributes)
    assert run_fused([linear], {"x": x}, constants, tmp_path) == ["tenon.ScaledConv"]


@pytest.mark.parametrize(("a_type", "b_type"), TYPES)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_quantised_dense_layer_is_one_step(transposed, a_type, b_type, tmp_path):
    x, w = integers(a_type, 13, 37), integers(b_type, *((41, 37) if transposed else (37, 41)))
    product = [make_node("Gemm", ["x_real", "w_real", "bias"], ["real"], transB=1)]
    if not transposed:
        product = [make_node("MatMul", ["x_real", "w_real"], ["sums"])]
        product += [make_node("Add", ["bias", "sums"], ["real"])]
    nodes = [dequantize("x"), dequantize("w", axis=int(not transposed)), *product, QUANTIZE]
    assert run_fused(nodes, {"x": x}, scalings(x, w, 41), tmp_path) == ["tenon.ScaledMatMul"]


def test_a_dynamically_quantised_layer_is_two_steps(tmp_path):
    x = integers(np.uint8, 2, 9, 37) / np.float32(4) - 10
    x.flat[:2] = -10, 53.75
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["a", "a_scale", "a_zero"]),
        make_node("Mul", ["a_scale", "w_scale"], ["scale"]),
        make_node("MatMulInteger", ["a", "w", "a_zero", "w_zero"], ["sums"]),
        make_node("Cast", ["sums"], ["whole"], to=1),
        make_node("Mul", ["whole", "scale"], ["real"]),
        make_node("Add", ["real", "bias"], ["y"]),
    ]
    w = integers(np.int8, 37, 41)
    steps = run_fused(nodes, {"x": x}, scalings(w, w, 41), tmp_path)
    assert steps == ["DynamicQuantizeLinear", "tenon.ScaledMatMul"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("shape", [(3, 5, 43), (5, 1), (43,), ()])
def test_a_quantised_sum_is_one_step(shape, dtype, tmp_path):
    x, w = integers(dtype, 3, 5, 43), integers(dtype, *shape)
    constants = scalings(x, w, 1) | {"y_scale": np.float32(1 / 64)}
    nodes = [dequantize("x"), dequantize("w"), make_node("Add", ["w_real", "x_real"], ["real"])]
    feeds = {"x": x, "w": constants.pop("w")}
    assert run_fused([*nodes, QUANTIZE], feeds, constants, tmp_path) == ["tenon.ScaledAdd"]


def test_scales_along_the_depth_stay_in_float(tmp_path):
    x, w = integers(np.uint8, 5, 16), integers(np.int8, 16, 16)
    product = make_node("MatMul", ["x_real", "w_real"], ["y"])
    nodes = [dequantize("x"), dequantize("w", axis=0), product]
    assert "MatMul" in run_fused(nodes, {"x": x}, scalings(x, w, 16), tmp_path)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("image", "filters", "attributes"), WINDOWS[1:4] + WINDOWS[5:7])
def test_a_max_pool_of_bytes_is_that_of_floats(image, filters, attributes, dtype):
    x = integers(dtype, *image)
    actual, expected = (
        Node("MaxPool", [each], kernel_shape=filters[2:], **attributes).run()[0]
        for each in (x, x.astype(np.float32))
    )
    assert_array_equal(actual, np.maximum(expected, np.iinfo(dtype).min))
