"""The attention operators of com.microsoft give what ONNX Runtime's do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper

import tenon

pytestmark = pytest.mark.peer

BATCH, HEADS, KV_HEADS, SIZE = 2, 4, 2, 32
WIDTH = HEADS * SIZE


def floats(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int32)


def distinct(count, *shape):
    return list(floats(count, *shape))


def run_both(op_type, inputs, outputs, **attributes):
    """Pairs of Tenon's output and ONNX Runtime's. An input that is None is omitted."""
    import onnxruntime

    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain="com.microsoft", **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in results],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    ours, theirs = (
        runtime.InferenceSession(model).run(None, feeds) for runtime in (tenon, onnxruntime)
    )
    return list(zip(ours, theirs, strict=True))


def expect_same(pairs):
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, rtol=0, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("tokens", "past", "lengths"),
    [(20, 0, [20, 13]), (20, 64, [9, 20]), (1, 30, [31, 12]), (1, 64, [5, 31]), (12, 30, [42])],
    ids=["prompt", "prompt_in_buffer", "token", "token_in_buffer", "further_prompt"],
)
@pytest.mark.parametrize(
    "features",
    [
        "",
        "packed rotary",
        "rotary partial interleaved",
        "rotary positions",
        "window scale",
        "softcap bias",
        "sinks",
        "smooth",
        "bidirectional",
    ],
)
def test_group_query_attention(tokens, past, lengths, features):
    has = set(features.split()).__contains__
    batch, total = len(lengths), max(lengths)
    qkv = [floats(batch, tokens, WIDTH), *distinct(2, batch, tokens, KV_HEADS * SIZE)]
    inputs = [
        *([np.concatenate(qkv, -1), None, None] if has("packed") else qkv),
        *distinct(2, batch, KV_HEADS, past, SIZE),
        ints(lengths) - 1,
        ints(total),
        *(distinct(2, 80, 8 if has("partial") else 16) if has("rotary") else [None, None]),
        np.arange(3, 3 + batch * tokens).reshape(batch, -1) if has("positions") else None,
        floats(batch, 1, tokens, total) if has("bias") else None,
        floats(HEADS) if has("sinks") else None,
    ]
    attributes = {
        "rotary": {"do_rotary": 1},
        "interleaved": {"rotary_interleaved": 1},
        "window": {"local_window_size": 7},
        "scale": {"scale": 0.5},
        "softcap": {"softcap": 0.5},
        "smooth": {"smooth_softmax": 1},
        "bidirectional": {"causal": 0},
    }
    given = {k: v for name, entry in attributes.items() if has(name) for k, v in entry.items()}
    result, *presents = run_both(
        "GroupQueryAttention", inputs, 3, num_heads=HEADS, kv_num_heads=KV_HEADS, **given
    )
    # What lies in a sequence's padding is unspecified.
    for b, length in enumerate(lengths):
        expect_same([[y[b, :length] for y in result]])
        expect_same([[cache[b, :, :length] for cache in pair] for pair in presents])
    assert all(ours.shape == theirs.shape for ours, theirs in presents)


def padding_mask(form, tokens, total):
    """Each keeps key 0 or 1 for every query, since -10000 would cost a float its precision."""
    holes = (floats(BATCH, tokens, total) > 0) | (np.arange(total) < 2)
    return {
        "none": None,
        "ends": ints([total, 3]),
        "ends_and_starts": ints([total, 4, 1, 0]),
        "by_key": ints(holes[:, 0]),
        "by_query": ints(holes),
    }[form]


@pytest.mark.parametrize("mask", ["none", "ends", "by_key", "by_query"])
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("tokens", [1, 11])
def test_multi_head_attention_with_a_past(mask, causal, tokens):
    inputs = [
        *distinct(3, BATCH, tokens, WIDTH),
        floats(3 * WIDTH),
        padding_mask(mask, tokens, 6 + tokens),
        floats(1, HEADS, tokens, 6 + tokens),
        *distinct(2, BATCH, HEADS, 6, SIZE),
    ]
    expect_same(run_both("MultiHeadAttention", inputs, 3, num_heads=HEADS, unidirectional=causal))


@pytest.mark.parametrize("shape", [(BATCH, 9, WIDTH), (BATCH, HEADS, 9, SIZE)])
@pytest.mark.parametrize(("tokens", "causal"), [(1, 0), (1, 1), (5, 0), (9, 1)])
def test_multi_head_attention_across_sequences(shape, causal, tokens):
    inputs = [floats(BATCH, tokens, WIDTH), *distinct(2, *shape), floats(3 * WIDTH)]
    expect_same(run_both("MultiHeadAttention", inputs, 1, num_heads=HEADS, unidirectional=causal))


@pytest.mark.parametrize("mask", ["none", "ends", "ends_and_starts", "by_key", "by_query"])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_past(mask, causal):
    inputs = [
        floats(BATCH, 11, 24),
        floats(24, 3 * WIDTH) / 4,
        floats(3 * WIDTH),
        padding_mask(mask, 11, 17),
        floats(2, BATCH, HEADS, 6, SIZE),
    ]
    expect_same(run_both("Attention", inputs, 2, num_heads=HEADS, unidirectional=causal))


def test_attention_with_narrower_values_and_a_soft_mask():
    widths = [WIDTH, WIDTH, 20]
    inputs = [
        floats(BATCH, 11, 24),
        floats(24, sum(widths)) / 4,
        floats(sum(widths)),
        ints([11, 0]),
        None,
        floats(BATCH, HEADS, 11, 11),
    ]
    attributes = {"qkv_hidden_sizes": widths, "mask_filter_value": -2.0, "scale": 0.3}
    expect_same(run_both("Attention", inputs, 1, num_heads=HEADS, **attributes))
