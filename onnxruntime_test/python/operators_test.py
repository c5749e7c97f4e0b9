"""What ONNX's own cases leave out, against NumPy."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tenon
from onnxruntime_test.python import graphs
from onnxruntime_test.python.nodes import Node, noise

FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]


def ints(*values):
    return np.array(values, np.int64)


def cast(array, dtype, **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return Node("Cast", [array], to=to, version=25, **attributes).run()[0]


def every(name):
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, "float8_e8m0fnu"])
def test_every_tiny_value_is_read_and_written(name):
    values = every(name)
    wide = values.astype(np.float32)
    np.testing.assert_array_equal(cast(values, np.float32), wide)
    back = cast(wide, values.dtype, saturate=0)
    assert back.dtype == values.dtype
    np.testing.assert_array_equal(back.astype(np.float32), wide)


@pytest.mark.parametrize("name", FLOATS)
def test_tiny_floats_round_to_the_nearest_even(name):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isnan(halves)]
    dtype = getattr(ml_dtypes, name)
    most = float(ml_dtypes.finfo(dtype).max)
    for saturate, source in [(0, halves), (1, halves.clip(-most, most))]:
        rounded = cast(halves, dtype, saturate=saturate).astype(np.float32)
        np.testing.assert_array_equal(rounded, source.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("name", [*INTEGERS, "float4_e2m1fn"])
def test_packed_weights_are_moved_and_saved(name, tmp_path):
    table = np.resize(every(name), (333, 7))
    model = Node("Gather", [table, ints(332, 1)], version=25).model
    model.graph.initializer.append(numpy_helper.from_array(table, "x0"))
    del model.graph.input[0]
    options = tenon.SessionOptions()
    options.optimized_model_filepath = tmp_path / "saved.onnx"
    (rows,) = tenon.InferenceSession(model.SerializeToString(), options).run(None, {"x1": [332, 1]})
    np.testing.assert_array_equal(rows, table[[332, 1]])
    (saved,) = onnx.load(tmp_path / "saved.onnx").graph.initializer
    assert saved.raw_data == model.graph.initializer[0].raw_data


@pytest.mark.parametrize("operator", ["Add", "Equal", "Max"])
def test_tiny_types_are_not_computed_with(operator):
    with pytest.raises(tenon.InvalidGraph, match="float8e5m2, which must be cast first"):
        Node(operator, [every("float8_e5m2")] * 2).run()


@pytest.mark.parametrize("seed", range(60))
def test_einsum_of_any_equation(seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip("abcdE", random.integers(1, 5, 5), strict=True))
    terms = ["".join(random.choice(list(sizes), random.integers(4))) for _ in range(1 + seed % 3)]
    letters = random.permutation(sorted(set("".join(terms))))
    result = "".join(letters[: random.integers(len(letters) + 1)])
    operands = [noise(*(sizes[c] for c in term), dtype=np.float64) for term in terms]
    if seed % 4 == 0:
        terms[0], result = f"{terms[0]}...", f"...{result}"
        operands[0] = operands[0][..., None, None] * noise(2, 3)
    equation = " , ".join(terms) + (f" -> {result}" if seed % 5 else "")
    (product,) = Node("Einsum", operands, equation=equation).run()
    np.testing.assert_allclose(product, np.einsum(equation, *operands), atol=1e-12, strict=True)


@pytest.mark.parametrize("length", [1, 2, 7, 12, 45, 64, 400, 509])
def test_fourier_transforms_of_any_length(length):
    parts = noise(2, 50, 3, 2)
    signal = parts[..., 0] + 1j * parts[..., 1]

    def check(array, expected, **attributes):
        (result,) = Node("DFT", [array, np.array(length), np.array(1)], **attributes).run()
        result = result[..., 0] + 1j * result[..., 1:].sum(-1)
        np.testing.assert_allclose(result, expected, atol=1e-5)

    check(parts, np.fft.fft(signal, length, 1))
    check(parts, np.fft.ifft(signal, length, 1), inverse=1)
    check(parts[..., :1], np.fft.rfft(signal.real, length, 1), onesided=1)
    check(parts, np.fft.irfft(signal, length, 1), onesided=1, inverse=1)


def test_a_scan_goes_along_any_axis_either_way():
    scan = graphs.model("""
        g (float[2, 3] start, float[2, 4, 3] x) => (float[2, 3] total, float[2, 3, 4] sums) {
          total, sums = Scan<
              num_scan_inputs = 1, scan_input_axes = [-2], scan_input_directions = [1],
              scan_output_axes = [-1], scan_output_directions = [1],
              body = add (float[2, 3] before, float[2, 3] item)
                  => (float[2, 3] after, float[2, 3] out) {
                after = Add(before, item)
                out = Sub(after, start)
              }>(start, x)
        }""")
    start, x = noise(2, 3), noise(2, 4, 3)
    total, sums = tenon.InferenceSession(scan).run(None, {"start": start, "x": x})
    np.testing.assert_allclose(total, start + x.sum(1), atol=1e-6)
    np.testing.assert_allclose(sums, x[:, ::-1].cumsum(1)[:, ::-1].swapaxes(1, 2), atol=1e-6)


def test_unique_puts_nan_last_and_once():
    x = np.array([2, np.nan, -0.0, 2, np.nan, 0, -np.inf], np.float32)
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    for actual, wanted in zip(Node("Unique", [x], 4).run(), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
    assert [each.size for each in Node("Unique", [x[:0]], 4).run()] == [0] * 4


def test_determinants_need_pivots():
    matrices = np.stack([noise(5, 5), np.eye(5)[::-1], np.eye(5)[[1, 0, 2, 3, 4]], np.ones((5, 5))])
    np.testing.assert_allclose(Node("Det", [matrices]).run()[0], np.linalg.det(matrices))


COUNT = 40_000


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        (Node("RandomNormal", [], shape=[COUNT], mean=3.0, scale=2.0, seed=1.0), 3, 2),
        (Node("RandomUniformLike", [noise(COUNT)], fed=0, low=2.0, high=8.0, seed=1.0), 5, 3**0.5),
        (Node("Bernoulli", [np.full(COUNT, 0.2)], seed=1.0), 0.2, 0.4),
        (Node("Multinomial", [np.log([[8.0, 2.0]])], sample_size=COUNT, seed=1.0), 0.2, 0.4),
    ],
)
def test_random_numbers_are_new_in_each_run_and_follow_their_seed(node, mean, deviation):
    session = node.session()
    first, second = (session.run(None, node.feeds)[0] for _ in range(2))
    assert abs(first.mean() - mean) < 4 * deviation / COUNT**0.5
    assert first.std() == pytest.approx(deviation, rel=0.02)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(node.run()[0], first)


@pytest.mark.parametrize(
    "node",
    [
        Node("ConvTranspose", [noise(1, 4, 9, 9), noise(4, 3, 2, 2)], fed=1, strides=[2, 2]),
        Node("Einsum", [noise(3, 4, 5), noise(5, 6)], fed=1, equation="abc,cd->bda"),
        Node("LSTM", [noise(5, 2, 3), noise(1, 16, 3), noise(1, 16, 4)], 3, fed=1),
        Node("Resize", [noise(1, 2, 9, 9), None, None, ints(1, 2, 20, 5)], fed=1, mode="cubic"),
        Node("GroupNormalization", [noise(2, 4, 5), noise(4), noise(4)], fed=1, num_groups=2),
        Node("STFT", [noise(1, 99, 1), np.array(8), noise(16)], fed=1),
    ],
    ids=lambda node: node.model.graph.node[0].op_type,
)
def test_an_operator_is_planned_however_it_is_defined(node):
    session = node.session()
    plan = session.plan()
    session.run(None, node.feeds)
    assert plan.complete
    assert session.memory_stats().peak.arena_bytes == plan.arena_bytes


IMAGE = noise(1, 1, 2, 2)
STEPS = [noise(5, 2, 3), noise(1, 4, 3), noise(1, 4, 4)]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Einsum", [IMAGE], equation="ab->ac"), "is no equation for 1 inputs"),
        (Node("Einsum", [IMAGE], equation='a"b'), "is no equation"),
        (Node("Einsum", [IMAGE], equation="ab"), r"Einsum.*shape \[1,1,2,2\] does not suit"),
        (Node("Resize", [IMAGE, None, noise(3)]), "scales or sizes must have 4 entries"),
        (Node("Resize", [IMAGE, None, np.full(4, np.nan, np.float32)]), "cannot be resized to nan"),
        (Node("Resize", [IMAGE, None, None, ints(1, 1, 2, -2)]), "cannot be resized to -2"),
        (Node("Resize", [IMAGE, None, noise(4)], mode="area"), '"area" is none of nearest'),
        (Node("RNN", [*STEPS, None, np.array([1, 6], np.int32)]), "sequence_lens has 6"),
        (Node("GRU", STEPS), r"W has shape \[1,4,3\], not \[1,12,3\]"),
        (Node("ReverseSequence", [IMAGE, ints(2)]), "sequence_lens has 2"),
        (
            Node("MaxUnpool", [IMAGE, ints(0, 1, 2, 9).reshape(IMAGE.shape)], kernel_shape=[2, 2]),
            "index 9",
        ),
        (Node("RoiAlign", [IMAGE, noise(1, 4), ints(1)]), "box 0 is in image 1"),
        (Node("ConvTranspose", [IMAGE, noise(2, 1, 2, 2)]), "ConvTranspose.* has 1 channels"),
        (Node("ConvTranspose", [IMAGE, IMAGE], strides=[2**48, 1]), "do not suit"),
        (Node("DFT", [IMAGE, np.array(0)]), "dft_length must be from 1"),
        (Node("BitCast", [IMAGE], to=7, version=26), "differ in width"),
        (Node("Celu", [IMAGE], alpha="one"), "Celu.*alpha"),
        (Node("ai.onnx.preview.training.Adam", [IMAGE]), "unsupported operator.*training.Adam"),
    ],
)
def test_a_bad_node_names_its_fault(node, message):
    with pytest.raises(tenon.Error, match=message):
        node.run()


def test_coordinates_from_data_cannot_lead_outside():
    wild = np.array([np.nan, np.inf, -np.inf, 3e38], np.float32)
    for padding in ("zeros", "border", "reflection"):
        grid = [IMAGE, wild.reshape(1, 1, 2, 2)]
        (samples,) = Node("GridSample", grid, mode="cubic", padding_mode=padding).run()
        assert np.isfinite(samples).all()
    for box in (wild, np.array([0, 0, 3e38, 3e38], np.float32)):
        assert Node("RoiAlign", [IMAGE, box[None], ints(0)]).run()[0] == 0
