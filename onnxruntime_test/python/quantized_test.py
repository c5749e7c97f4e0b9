"""Quantised models give what ONNX Runtime gives, and their weights stay quantised."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenon

pytestmark = pytest.mark.peer

SENTENCES = [
    "A tenon fits into a mortise.",
    "The weather in Lisbon is mild all winter, though it often rains.",
    "How many bytes does this request need?",
    "Quantised weights take a quarter of the memory, or less, and lose little of what they knew.",
    "no",
    "She sold the violin to pay for a year of lessons on the cello.",
]


def model_of(nodes, feeds, constants):
    """Its outputs are the values whose names start with y."""
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(y) for n in nodes for y in n.output if y[0] == "y"],
        [
            x if isinstance(x, TensorProto) else numpy_helper.from_array(x, name)
            for name, x in constants.items()
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def contributed(op, inputs, output="y", **attributes):
    from onnx import helper

    return helper.make_node(op, inputs, [output], domain="com.microsoft", **attributes)


def run_both(model, feeds):
    """Pairs of outputs: Tenon's, and ONNX Runtime's."""
    import onnxruntime

    runs = [runtime.InferenceSession(model).run(None, feeds) for runtime in (tenon, onnxruntime)]
    return list(zip(*runs, strict=True))


def weight_bytes(model, **dims):
    return tenon.InferenceSession(model).plan(dims=dims).weight_bytes


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_nbits(bits, level):
    random = np.random.default_rng(bits)
    k, n = 352, 37
    extras = ["", "packed zeros", "bias"] + (["float zeros", "g_idx"] if bits == 4 else [])
    for block_size, rows, extra in itertools.product([16, 32, 128], [1, 9], extras):
        blocks = -(-k // block_size)
        constants = {
            "b": random.integers(0, 256, (n, blocks, block_size * bits // 8), np.uint8),
            "scales": random.normal(size=(n, blocks)).astype(np.float32),
        }
        if extra == "packed zeros":
            constants["zeros"] = random.integers(0, 256, (n, -(-blocks * bits // 8)), np.uint8)
        elif extra == "float zeros":
            constants["zeros"] = random.uniform(0, 15, (n, blocks)).astype(np.float32)
        elif extra == "g_idx":
            constants["g_idx"] = random.permutation(np.arange(k, dtype=np.int32) // block_size)
        elif extra == "bias":
            constants["bias"] = random.normal(size=n).astype(np.float32) * 2**bits
        inputs = [x if x in constants else "" for x in ("b", "scales", "zeros", "g_idx", "bias")]
        node = contributed(
            "MatMulNBits",
            ["a", *inputs],
            K=k,
            N=n,
            bits=bits,
            block_size=block_size,
            accuracy_level=level,
        )
        feeds = {"a": random.normal(size=(rows, k)).astype(np.float32)}
        [(actual, expected)] = run_both(model_of([node], feeds, constants), feeds)
        # At level 4 each may round the activations to int8, and in blocks of its own choice.
        tolerance = (2e-2 if level == 4 else 1e-5) * np.abs(expected).max()
        assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=f"{block_size} {extra}")


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_from_bytes(bits, zeros):
    random = np.random.default_rng(bits)
    constants = {
        "data": random.integers(0, 256, (11, 96 * bits // 8), np.uint8),
        "scales": random.normal(size=(11, 3)).astype(np.float32),
    }
    if zeros:
        constants["zeros"] = random.integers(0, 256, (11, -(-3 * bits // 8)), np.uint8)
    inputs = ["data", "indices", *list(constants)[1:]]
    node = contributed("GatherBlockQuantized", inputs, bits=bits, block_size=32)
    feeds = {"indices": np.array([[10, -2], [0, 5]])}
    assert_array_equal(*run_both(model_of([node], feeds, constants), feeds)[0])


def four_bit_tensor(name, signed, shape, random):
    from onnx import TensorProto, helper

    values = random.integers(0, 16, shape) - 8 * signed
    return helper.make_tensor(
        name, TensorProto.INT4 if signed else TensorProto.UINT4, shape, values
    )


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("signed", [False, True])
def test_gather_from_four_bit_constants(signed, zeros):
    random = np.random.default_rng(1)
    for width, gather_axis, quantize_axis in itertools.product([48, 64, 37], [0, 1], [0, 1]):
        shape = [21, width]
        blocks = [-(-size // 16) if i == quantize_axis else size for i, size in enumerate(shape)]
        constants = {
            "data": four_bit_tensor("data", signed, shape, random),
            "scales": random.normal(size=blocks).astype(np.float32),
        }
        if zeros:
            constants["zeros"] = four_bit_tensor("zeros", signed, blocks, random)
        node = contributed(
            "GatherBlockQuantized",
            ["data", "indices", *list(constants)[1:]],
            block_size=16,
            gather_axis=gather_axis,
            quantize_axis=quantize_axis,
        )
        feeds = {"indices": np.array([20, -2, 0, 17], np.int32)}
        assert_array_equal(*run_both(model_of([node], feeds, constants), feeds)[0])


def test_the_dynamic_int8_form_is_exact():
    from onnx import helper

    random = np.random.default_rng(1)
    # Within 7 bits, as exporters keep them, since ONNX Runtime's sums may saturate otherwise.
    constants = {"b": random.integers(-64, 64, (385, 70), np.int8)}
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["y_bytes", "y_scale", "y_zero"]),
        helper.make_node("MatMulInteger", ["y_bytes", "b", "y_zero"], ["y"]),
    ]
    feeds = {"x": random.normal(1, 3, (3, 100, 385)).astype(np.float32)}
    for actual, expected in run_both(model_of(nodes, feeds, constants), feeds):
        assert_array_equal(actual, expected, strict=True)


def test_a_tied_table_is_resident_once():
    from onnx import helper

    random = np.random.default_rng(1)
    constants = {
        "b": random.integers(0, 256, (3000, 4, 16), np.uint8),
        "scales": random.normal(size=(3000, 4)).astype(np.float32),
        "shape": np.array([3000, 64]),
    }
    nodes = [
        helper.make_node("Reshape", ["b", "shape"], ["table"]),
        contributed("GatherBlockQuantized", ["table", "ids", "scales"], "x", block_size=32),
        contributed("MatMulNBits", ["x", "b", "scales"], K=128, N=3000, bits=4, block_size=32),
    ]
    feeds = {"ids": np.array([7, 2999])}
    model = model_of(nodes, feeds, constants)
    assert_allclose(*run_both(model, feeds)[0], rtol=0, atol=5e-3)  # Of results up to 4000.
    assert weight_bytes(model) < 1.01 * len(model)


def test_a_decoder_gives_the_same_logits_in_four_bits_as_in_floats():
    import onnxruntime

    from benchmarks.decoders import Architecture, genai_decoder

    tiny = Architecture(layers=2, hidden=64, heads=4, kv_heads=2, ffn=80, vocabulary=100)
    feeds = {"input_ids": np.array([[5, 99, 0, 42]]), "attention_mask": np.ones((1, 4), np.int64)}
    for layer, part in itertools.product(range(2), ["key", "value"]):
        feeds[f"past_key_values.{layer}.{part}"] = np.zeros((1, 2, 0, 16), np.float32)
    floats, quantized = (
        onnxruntime.InferenceSession(genai_decoder(tiny, quantized=q).SerializeToString()).run(
            ["logits"], feeds
        )[0]
        for q in (False, True)
    )
    assert 0.5 < floats.std() < 2
    assert_allclose(quantized, floats, rtol=0, atol=0.1)


def to_four_bits(source, destination):
    """Gives each MatMul's weights to ONNX Runtime's quantiser, as transformers.js does for q4."""
    import onnx
    from onnxruntime.capi._pybind_state import quantize_matmul_4bits

    model = onnx.load(source)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or node.input[1] not in constants:
            continue
        tensor = constants[node.input[1]]
        k, n = tensor.dims
        packed = np.zeros((n, k // 32, 16), np.uint8)
        scales = np.zeros((n, k // 32), np.float32)
        unused_zeros = np.zeros((n, k // 64), np.uint8)
        matrix = onnx.numpy_helper.to_array(tensor)
        quantize_matmul_4bits(packed, matrix, scales, unused_zeros, 32, n, k, True)
        tensor.CopyFrom(onnx.numpy_helper.from_array(packed, tensor.name))
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(scales, f"{tensor.name}_scales")
        )
        inputs = [*node.input, f"{tensor.name}_scales"]
        node.CopyFrom(
            contributed("MatMulNBits", inputs, node.output[0], K=k, N=n, bits=4, block_size=32)
        )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, destination)


def cosines(a, b, feeds):
    """Of the sentence embeddings that two sets of hidden states give."""
    a, b = ((x * feeds["attention_mask"][..., None]).sum(1) for x in (a, b))
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("form", ["int8", "q4"])
def test_trained_minilm(form, tmp_path):
    from huggingface_hub import hf_hub_download

    from onnxruntime_test.models import minilm

    if form == "int8":
        path = hf_hub_download(minilm.REPOSITORY, "onnx/model_quantized.onnx")
    else:
        path = str(tmp_path / "model_q4.onnx")
        to_four_bits(hf_hub_download(minilm.REPOSITORY, "onnx/model.onnx"), path)
    feeds = minilm.encode(SENTENCES)
    least = cosines(*run_both(path, feeds)[0], feeds).min()
    ratio = weight_bytes(path, batch_size=1, sequence_length=8) / Path(path).stat().st_size
    print(f"{form}: least cosine {least:.7f}, weights {ratio:.3f} of the file")
    assert least >= 0.999
    assert ratio < 1.02


def test_int8_minilm_loses_no_more_on_long_inputs():
    """A last bit can tip an activation to the next integer, and later layers amplify that. On long
    inputs ONNX Runtime so differs even from itself, with its optimisations off, by cosines below
    0.999. What still holds is the distance from the float model."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    from onnxruntime_test.models import minilm

    floats, int8 = (
        hf_hub_download(minilm.REPOSITORY, f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    reference = tenon.InferenceSession(floats)
    sessions = [runtime.InferenceSession(int8) for runtime in (tenon, onnxruntime)]
    distances = []
    # One at a time: the texts of a batch share their scales, and so their luck.
    for sentences in list(itertools.permutations(SENTENCES, 4))[::12]:
        feeds = minilm.encode([" ".join(sentences)])
        [exact] = reference.run(None, feeds)
        distances.append([1 - cosines(s.run(None, feeds)[0], exact, feeds)[0] for s in sessions])
    ours, theirs = np.mean(distances, axis=0)
    print(f"mean distance from the float model: {ours:.5f}; ONNX Runtime's {theirs:.5f}")
    assert ours < 1.1 * theirs
