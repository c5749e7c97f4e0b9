"""ONNX Runtime is the only definition of its own operators, so they are compared with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper

import tenon

pytestmark = pytest.mark.peer

MICROSOFT = "com.microsoft"
random = np.random.default_rng(0)


def floats(*shape):
    return random.uniform(-2, 2, shape).astype(np.float32)


def ids(limit, *shape, dtype=np.int32):
    return random.integers(0, limit, shape, dtype=dtype)


def compare(op_type, inputs, outputs=("y",), domain=MICROSOFT, opset=21, **attributes):
    """An input that is None and an output that is "" are omitted."""
    import onnxruntime

    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    graph = helper.make_graph(
        [helper.make_node(op_type, names, outputs, domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    peer = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    results = tenon.InferenceSession(model).run(None, feeds)
    for actual, expected in zip(results, peer.run(None, feeds), strict=True):
        tolerance = 2e-3 if expected.dtype == np.float16 else 1e-5
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, 3 * 20), (2, 3, 5, 20)])
@pytest.mark.parametrize("rotated", [20, 12])
def test_rotary_embedding(interleaved, shape, rotated):
    x, cos, sin = floats(*shape), floats(9, rotated // 2), floats(9, rotated // 2)
    positions = ids(9, 2, 5, dtype=np.int64)
    attributes = {"interleaved": interleaved}
    if rotated < 20:
        attributes |= {"num_heads": 3, "rotary_embedding_dim": rotated}
    compare("RotaryEmbedding", [x, positions, cos, sin], **attributes)
    compare("RotaryEmbedding", [x, np.array([4]), cos, sin], **attributes)
    attributes["num_heads"] = 3
    compare("RotaryEmbedding", [x, cos, sin, positions], domain="", opset=23, **attributes)


@pytest.mark.parametrize("axis", [1, -1])
def test_normalizations_in_the_default_domain(axis):
    x = floats(2, 3, 37)
    scale, bias = floats(*x.shape[axis:]), floats(*x.shape[axis:])
    node = {"domain": "", "axis": axis}
    compare("SimplifiedLayerNormalization", [x, scale], ["y", "inverse"], opset=14, **node)
    compare("LayerNormalization", [x, scale, bias], ["y", "mean", "inverse"], opset=11, **node)
    compare("RMSNormalization", [x, scale], opset=23, **node)


@pytest.mark.parametrize("skip", [(2, 3, 37), (1, 3, 37), (3, 37)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_skip_normalizations(skip, dtype):
    inputs = [floats(*shape).astype(dtype) for shape in [(2, 3, 37), skip, [37], [37], [37]]]
    for count in (3, 4, 5):
        compare("SkipLayerNormalization", inputs[:count], ["y", "", "", "sum"])
    for count in (3, 4):
        compare("SkipSimplifiedLayerNormalization", inputs[:count], ["y", "", "", "sum"])


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("positions", [None, (1, 5), (2, 5)])
def test_embed_layer_normalization(segments, positions):
    inputs = [
        ids(30, 2, 5),
        ids(2, 2, 5) if segments else None,
        floats(30, 37),
        floats(8, 37),
        floats(2, 37) if segments else None,
        floats(37),
        floats(37),
        ids(2, 2, 5) if segments else None,
        ids(8, *positions) if positions else None,
    ]
    compare("EmbedLayerNormalization", inputs, ["y", "mask_index", "sum"])


def test_gelus():
    x, bias = 3 * floats(2, 3, 37), floats(37)
    compare("Gelu", [x])
    compare("BiasGelu", [x, bias])
    compare("FastGelu", [x])
    compare("FastGelu", [x, bias])
    compare("QuickGelu", [x])
    compare("QuickGelu", [x], alpha=1.0)
