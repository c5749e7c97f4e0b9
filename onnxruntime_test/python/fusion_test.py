"""Every layer of real exports is fused, and gives what the unfused graph gives."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon
from onnxruntime_test.tools.conftest import PROGRAMS

pytestmark = pytest.mark.peer

MODELS = Path(os.environ.get("TENON_TRAINED_MODELS", ""))

EXPORTS = ["dynamo-sdpa", "dynamo-eager", "torchscript-sdpa", "torchscript-eager", "optimum-sdpa"]
DECODERS = [f"{name}-{export}" for name in ("gpt2", "llama", "qwen3") for export in EXPORTS]
DECODERS += ["qwen3-dynamo-float16", "qwen3-torchscript-float16", "gpt2-optimum-merged"]

# Any of these in a plan is a part of something that should have been fused.
LOOSE_PARTS = {"Softmax", "ReduceMean", "Sigmoid", "Neg", "Tanh", "Erf", "IsNaN", "Attention"}


def inspect(path):
    """The fusions, and the operators that the usual plan computes, with their counts."""
    command = [PROGRAMS / "tenon", "inspect", path, "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report["not_fused"] == []

    def computed(steps):
        for step in steps:
            if step["kind"] == "compute":
                yield step["operator"]
            for branch in step.get("subgraphs", []):
                yield from computed(branch)

    steps = Counter(computed(report["steps"]))
    assert not LOOSE_PARTS & set(steps)
    return {fusion["name"]: fusion["count"] for fusion in report["fusions"]}, steps


def count_norms(steps):
    return sum(count for name, count in steps.items() if name.endswith("Normalization"))


@pytest.fixture
def compare(capfd):
    """Runs a model's feeds fused and unfused. None may fall back to the unfused graph."""

    def run(path, make_feeds):
        options = tenon.SessionOptions()
        options.graph_optimization_level = tenon.GraphOptimizationLevel.ORT_ENABLE_BASIC
        plain, fused = tenon.InferenceSession(path, options), tenon.InferenceSession(path)
        for feed in make_feeds(plain.get_inputs()):
            for actual, expected in zip(fused.run(None, feed), plain.run(None, feed), strict=True):
                assert np.isfinite(expected).all()
                # Of the largest value. The unfused float16 graph rounds after each of its nodes.
                tolerance = 1e-2 if expected.dtype == np.float16 else 2e-5
                assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())
        assert "without some fusions" not in capfd.readouterr().err

    tenon.set_default_logger_severity(0)
    yield run
    tenon.set_default_logger_severity(2)


def decoder_feeds(inputs):
    """Prompts and single tokens, with and without a past. The first of several rows is padded."""
    numbers = np.random.default_rng(0)
    for batch, old, new in [(1, 0, 7), (3, 0, 6), (1, 9, 1), (2, 5, 1), (2, 4, 3)]:
        mask = np.ones((batch, old + new), np.int64)
        if batch > 1:
            # In float16, a row with nothing but padding to attend to depends on rounding alone.
            half = any(x.type == "tensor(float16)" for x in inputs)
            mask[0, 1 if half else 0 : 3] = 0
        known = {
            "input_ids": numbers.integers(0, 97, (batch, new)),
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, old:],
            "use_cache_branch": np.array([old > 0]),
        }
        for x in inputs:
            if x.name.startswith("past_key_values"):
                past = numbers.normal(size=(batch, x.shape[1], old, x.shape[3]))
                known[x.name] = past.astype(np.float16 if "float16" in x.type else np.float32)
        yield {x.name: known[x.name] for x in inputs}


@pytest.mark.parametrize("name", DECODERS)
def test_small_decoders(name, compare):
    path = MODELS / "tiny" / f"{name}.onnx"
    fusions, steps = inspect(path)
    copies = 2 if name.endswith("merged") else 1
    assert steps["tenon.Attention"] == 2 * copies
    assert fusions["KV cache"] == 2
    assert count_norms(steps) == 5 * copies
    if copies == 1:
        assert tenon.InferenceSession(path).create_state().copied_inputs == []
    if name.startswith("gpt2"):
        assert fusions["GELU"] == 2 * copies
        assert fusions["norm with residual"] == 4 * copies
    else:
        assert steps["tenon.Rotary"] == steps["tenon.GatedSilu"] == fusions["repeated heads"] == 2
        assert fusions.get("norm of heads", 0) == (4 if name.startswith("qwen3") else 0)
        assert fusions["norm with residual" if "float16" in name else "MatMul with residual"] == 4
    compare(path, decoder_feeds)


def test_decoder_with_the_standard_attention_operator(compare):
    path = MODELS / "tiny/qwen3-dynamo-opset23.onnx"
    fusions, steps = inspect(path)
    assert steps["tenon.Attention"] == fusions["KV cache"] == fusions["repeated heads"] == 2
    compare(path, decoder_feeds)


def test_gpt2(compare):
    path = MODELS / "gpt2/model.onnx"
    fusions, steps = inspect(path)
    assert steps["tenon.Attention"] == fusions["KV cache"] == fusions["GELU"] == 12
    assert (count_norms(steps), fusions["norm with residual"]) == (25, 24)
    compare(path, decoder_feeds)


def test_vit(compare):
    path = MODELS / "vit/model.onnx"
    fusions, steps = inspect(path)
    assert steps["tenon.Attention"] == fusions["GELU"] == 12
    assert (count_norms(steps), fusions["MatMul with residual"]) == (25, 24)
    pixels = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
    compare(path, lambda _: [{"pixel_values": pixels}])


def test_minilm(compare):
    path = MODELS / "minilm/model.onnx"
    fusions, steps = inspect(path)
    assert steps["tenon.Attention"] == fusions["GELU"] == 6
    assert (count_norms(steps), fusions["MatMul with residual"]) == (13, 12)
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 40))
    mask = (np.arange(40) < np.array([[40], [7], [0]])).astype(np.int64)
    compare(path, lambda _: [{"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}])
