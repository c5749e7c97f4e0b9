"""The operators of ONNX Runtime's quantisers, compared with it."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import tenon
from onnxruntime_test.python.nodes import Node, noise

pytestmark = pytest.mark.peer

random = np.random.default_rng(0)


def octets(*shape, dtype=np.uint8):
    return random.integers(0, 256, shape, np.uint8).view(dtype)


def weights(*shape):
    """Of seven bits, whose sums ONNX Runtime does not saturate."""
    return random.integers(-63, 64, shape, np.int8)


def steps(*shape, size=0.01):
    return np.asarray(random.uniform(size, 2 * size, shape), np.float32)


def compare(operator, inputs, outputs=1, *, atol=1e-5, fed=1, **attributes):
    import onnxruntime

    node = Node(f"com.microsoft.{operator}", inputs, outputs, fed=fed, **attributes)
    peer = onnxruntime.InferenceSession(node.model.SerializeToString())
    for actual, expected in zip(node.run(), peer.run(None, node.feeds), strict=True):
        assert_allclose(actual, expected, rtol=1e-5, atol=atol, strict=True)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_layouts(channels_last):
    """A sum that is rounded in another order may land on the next byte."""
    x = octets(2, 6, 7, 6)
    given, made = [steps(), octets()], [steps(size=0.05), np.array(128, np.uint8)]
    layout = {"channels_last": channels_last, "atol": 1}
    filters = [weights(5, 6, 3, 2), steps(5, size=0.002), np.zeros(5, np.int8)]
    bias = random.integers(-999, 999, 5, np.int32)
    compare("QLinearConv", [x, *given, *filters, *made, bias], pads=[1, 0, 1, 1], **layout)
    compare("QLinearAveragePool", [x, *given, *made], kernel_shape=[2, 3], **layout)
    compare("QLinearGlobalAveragePool", [x, *given, *made], **layout)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_max_pool_with_channels_last(dtype):
    x = octets(2, 9, 8, 5, dtype=dtype)
    compare("NhwcMaxPool", [x], kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 0])


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("form", ["plain", "lengths", "mask", "past"])
def test_attention(form, per_column):
    columns = [72] if per_column else []
    masks = {"lengths": [5, 3], "mask": [[1, 1, 0, 1, 1], [1, 1, 1, 0, 0]]}
    inputs = [
        octets(2, 5, 24),
        weights(24, 72),
        noise(72),
        steps(),
        steps(*columns, size=0.003),
        np.array(masks[form], np.int32) if form in masks else None,
        octets(),
        np.zeros(columns, np.int8),
    ]
    if form == "past":
        compare("QAttention", [*inputs, noise(2, 2, 3, 4, 8)], 2, num_heads=3, unidirectional=1)
    else:
        compare("QAttention", inputs, num_heads=3)


@pytest.mark.parametrize("segments", [False, True])
def test_embed_layer_normalization(segments):
    def each(make):
        return [None if i == 2 and not segments else make(i) for i in range(5)]

    shapes = [(30, 37), (8, 37), (2, 37), (37,), (37,)]
    inputs = [
        random.integers(0, 30, (2, 5), np.int32),
        random.integers(0, 2, (2, 5), np.int32) if segments else None,
        *each(lambda i: octets(*shapes[i])),
        np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32) if segments else None,
        *each(lambda _: steps()),
        *each(lambda _: octets()),
    ]
    compare("QEmbedLayerNormalization", inputs, 2, fed=2)


@pytest.mark.parametrize("gates", [[], [20]])
def test_lstm_equals_the_float_one_of_its_weights(gates):
    """ONNX Runtime rounds the states to bytes too, so it agrees only roughly."""
    x, bias = noise(4, 3, 7), noise(2, 40)
    w, r = weights(2, 7, 20), weights(2, 5, 20)
    w_step, r_step, zero = steps(2, *gates), steps(2, *gates), np.zeros([2, *gates], np.int8)
    inputs = [x, w, r, bias, None, None, None, None, w_step, zero, r_step, zero]
    attributes = {"hidden_size": 5, "direction": "bidirectional"}
    compare("DynamicQuantizeLSTM", inputs, 3, atol=0.03, **attributes)

    real = [(q * step.reshape(2, 1, -1)).swapaxes(1, 2) for q, step in [(w, w_step), (r, r_step)]]
    (expected,) = Node("LSTM", [x, *real, bias], **attributes).run()
    (actual,) = Node("com.microsoft.DynamicQuantizeLSTM", inputs, fed=1, **attributes).run()
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "width"), [(64, 8), (37, 5)])
def test_bitsandbytes_product(kind, depth, width):
    count = depth * width
    inputs = [noise(2, 3, depth), octets((count + 1) // 2), steps(-(-count // 16), size=1)]
    compare("MatMulBnb4", inputs, K=depth, N=width, block_size=16, quant_type=kind)


def test_a_model_that_was_quantised_optimised_and_saved(tmp_path):
    import onnxruntime
    from onnxruntime import quantization

    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        net (float[2,3,12,12] x) => (float[2,8,1,1] y) {
          a = Conv<pads = [1,1,1,1]>(x, first) b = Relu(a) c = MaxPool<kernel_shape = [2,2]>(b)
          d = Conv(c, second) e = Add(c, d) y = GlobalAveragePool(e)
        }""")
    for name, shape in {"first": (8, 3, 3, 3), "second": (8, 8, 1, 1)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shape) / 4, name))
    feed = {"x": noise(2, 3, 12, 12)}

    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(
        model,
        tmp_path / "int8.onnx",
        Calibration(),
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,
    )
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    (expected,) = onnxruntime.InferenceSession(tmp_path / "int8.onnx", options).run(None, feed)

    saved = onnx.load(tmp_path / "saved.onnx").graph
    assert any(each.name == "channels_last" for node in saved.node for each in node.attribute)
    (step,) = (onnx.numpy_helper.to_array(x) for x in saved.initializer if x.name == "y_scale")
    (actual,) = tenon.InferenceSession(tmp_path / "saved.onnx").run(None, feed)
    assert_allclose(actual, expected, atol=1.01 * step)
