"""Options and contributed operators that ONNX's own cases leave out, against ONNX Runtime."""

import importlib
import itertools

import numpy as np
import pytest

from onnxruntime_test.python.nodes import Node, noise

pytestmark = pytest.mark.peer


def check(node, atol=2e-5):
    peer = importlib.import_module("onnxruntime").InferenceSession(node.model.SerializeToString())
    for actual, expected in zip(node.run(), peer.run(None, node.feeds), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), atol=atol, rtol=1e-4
        )


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("fed", [1, None])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("cell", "attributes"),
    [
        ("RNN", {}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.8}),
        ("LSTM", {"activations": ["HardSigmoid", "Softsign", "Relu"]}),
    ],
)
def test_recurrent_cells(cell, attributes, direction, fed):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[cell]
    ways, hidden = 1 + (direction == "bidirectional"), 19
    if "activations" in attributes:
        attributes = {
            "activations": attributes["activations"] * ways,
            "activation_alpha": [0.3] * ways,
            "activation_beta": [0.4] * ways,
        }
    weights = [noise(ways, gates * hidden, depth) / 4 for depth in (7, hidden)]
    inputs = [noise(6, 3, 7), *weights, noise(ways, 2 * gates * hidden) / 4]
    inputs += [np.array([6, 1, 4], np.int32), noise(ways, 3, hidden)]
    if cell == "LSTM":
        inputs += [-noise(ways, 3, hidden) / 2, noise(ways, 3 * hidden) / 4]
    outputs = 2 + (cell == "LSTM")
    check(
        Node(cell, inputs, outputs, fed=fed, direction=direction, hidden_size=hidden, **attributes)
    )


@pytest.mark.parametrize("sizes", [(13, 21), (4, 3), (1, 14), (18, 28)])
@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(mode, mapping, sizes):
    inputs = [noise(2, 3, 9, 7), None, None, np.array([2, 3, *sizes])]
    rounding = {"nearest_mode": "floor"} if mapping == "asymmetric" else {}
    check(Node("Resize", inputs, mode=mode, coordinate_transformation_mode=mapping, **rounding))


@pytest.mark.parametrize(("operator", "version"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizing(operator, version, mode):
    scales = floats(1, 1, 1.2, 3) if operator == "Upsample" else floats(1, 1, 0.7, 2)
    check(Node(operator, [noise(2, 3, 10, 7), scales], version=version, mode=mode))


@pytest.mark.parametrize("fed", [1, None])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2])
def test_transposed_convolutions(rank, groups, fed):
    inputs = [noise(2, 4, *(5, 4, 3)[:rank]), noise(4, 3, *(4, 3, 2)[:rank]), noise(3 * groups)]
    for attributes in (
        {"pads": [1] * rank + [0] * rank, "output_padding": [1] * rank},
        {"dilations": [2] * rank},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
    ):
        check(
            Node("ConvTranspose", inputs, fed=fed, group=groups, strides=[2] * rank, **attributes)
        )


def test_pools_of_boxes_and_powers():
    image = noise(2, 3, 12, 10)
    boxes = floats([1, 0, 2, 15, 19], [0, 7, 7, 8, 30], [1, -4, 3, 9, 3])
    check(Node("MaxRoiPool", [image, boxes], version=21, pooled_shape=[3, 2], spatial_scale=0.5))
    for mode, ratio in itertools.product(["avg", "max"], [0, 2]):
        inputs = [image, boxes[:2, 1:], np.array([1, 0])]
        sizes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
        check(Node("RoiAlign", inputs, version=16, mode=mode, sampling_ratio=ratio, **sizes))
    check(Node("GlobalLpPool", [image], version=21, p=3))
    check(Node("Hardmax", [image], version=11, axis=2))


def test_suppression_among_many_boxes():
    inputs = [noise(2, 300, 4), noise(2, 3, 300), np.array([40]), floats(0.3), floats(0.1)]
    check(Node("NonMaxSuppression", inputs))
    check(Node("NonMaxSuppression", inputs[:2]))


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", [0.0]), ("LeakyRelu", [0.1]), ("Clip", [0.0, 6.0]), ("HardSigmoid", [0.2, 0.4])],
)
def test_what_the_optimiser_fuses(activation, parameters):
    inputs = [noise(1, 4, 6, 6), noise(2, 4, 3, 3), noise(2), noise(1, 2, 4, 4)]
    check(
        Node("com.microsoft.FusedConv", inputs, activation=activation, activation_params=parameters)
    )
    if activation != "Clip":
        named = dict(zip(["activation_alpha", "activation_beta"], parameters, strict=False))
        inputs = [noise(3, 4), noise(5, 4), noise(5)]
        check(Node("com.microsoft.FusedGemm", inputs, transB=1, activation=activation, **named))


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_fused_transposes(flags):
    named = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
    cube = noise(3, 3, 3, 3)
    check(Node("com.microsoft.FusedMatMul", [cube, cube[::-1]], alpha=0.5, **named))


def quantized(*shape, dtype=np.uint8):
    """With its scale and its zero point. Two products of them fit in 16 bits, as AVX2 needs."""
    zero = dtype(40 if dtype == np.uint8 else 0)
    return [
        (noise(*shape) * 12 + zero).clip(zero - 40.0, 63).astype(dtype),
        np.array(0.05, np.float32),
        np.array(zero),
    ]


RESULT = [np.array(0.07, np.float32), np.array(110, np.uint8)]
A, B, IMAGE = quantized(5, 8), quantized(8, 6, dtype=np.int8), quantized(1, 4, 6, 6)
COLUMNS = np.linspace(0.01, 0.03, 6, dtype=np.float32)
FILTERS = [quantized(6, 4, 3, 3, dtype=np.int8)[0], COLUMNS, np.zeros(6, np.int8)]
SUMS = (noise(6) * 300).astype(np.int32)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("QLinearMatMul", [*A, B[0], COLUMNS, np.zeros(6, np.int8), *RESULT], {}),
        ("QLinearConv", [*IMAGE, *FILTERS, *RESULT, SUMS], {"pads": [1] * 4}),
        ("ConvInteger", [IMAGE[0], quantized(6, 4, 3, 3)[0], IMAGE[2], A[2]], {"pads": [1] * 4}),
        (
            "com.microsoft.DynamicQuantizeMatMul",
            [noise(2, 5, 8), B[0], COLUMNS, None, noise(6)],
            {},
        ),
        (
            "com.microsoft.MatMulIntegerToFloat",
            [A[0], B[0], A[1], COLUMNS, A[2], None, noise(6)],
            {},
        ),
        ("com.microsoft.QGemm", [*A, *quantized(6, 8), SUMS, *RESULT], {"transB": 1, "alpha": 0.5}),
        ("com.microsoft.QGemm", [*A, *B], {}),
        ("com.microsoft.QLinearAdd", [*A, *quantized(8), *RESULT], {}),
        ("com.microsoft.QLinearMul", [*A, *quantized(8), *RESULT], {}),
        ("com.microsoft.QLinearSigmoid", [*A, *RESULT], {}),
        ("com.microsoft.QLinearLeakyRelu", [*A, *RESULT], {"alpha": 0.3}),
        (
            "com.microsoft.QLinearSoftmax",
            [*IMAGE, np.array(1 / 256, np.float32), np.array(0, np.uint8)],
            {"axis": 1, "opset": 13},
        ),
        ("com.microsoft.QLinearAveragePool", [*IMAGE, *RESULT], {"kernel_shape": [3, 3]}),
        ("com.microsoft.QLinearGlobalAveragePool", [*IMAGE, *RESULT], {}),
        ("com.microsoft.QLinearConcat", [*RESULT, *A, *quantized(2, 8)], {"axis": 0}),
        ("com.microsoft.QLinearWhere", [noise(5, 8) > 0, *A, *quantized(8), *RESULT], {}),
        ("com.microsoft.QuantizeLinear", [noise(5, 8), *RESULT], {}),
        ("com.microsoft.DequantizeLinear", A, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_quantiser_writes(operator, inputs, attributes):
    node = Node(operator, inputs, fed=1, **attributes)
    # A result that lies halfway between two steps may go to either.
    check(node, atol=1 if node.run()[0].dtype == np.uint8 else 2e-5)
