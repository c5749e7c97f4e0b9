"""Graphs that were saved through `optimized_model_filepath` must open for good."""

import re
import subprocess

import onnx

from onnxruntime_test.surface.record import PROGRAMS, ROOT

SAVED = ROOT / "onnxruntime_test/surface/saved"
# Fusions that guess, and arrangements for the CPU. Each load makes them anew.
NEVER_SAVED = re.compile("Attention|GatedSilu|Guard|Rotary|ChannelsLast.*|MatMulNBitsAbreast")


def own_operators(graph):
    for node in graph.node:
        if node.domain == "tenon":
            yield node.op_type
        for attribute in node.attribute:
            yield from own_operators(attribute.g)


def test_saved_graphs_give_what_they_gave():
    result = subprocess.run([PROGRAMS / "onnx_test_runner", SAVED], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_operator_that_can_be_saved_is_in_one():
    tables = "".join(path.read_text() for path in (ROOT / "core/ops").glob("*.cc"))
    names = set(re.findall(r'\{"tenon\.(\w+)",', tables))
    models = map(onnx.load, SAVED.glob("*/model.onnx"))
    saved = {name for model in models for name in own_operators(model.graph)}
    assert saved == {name for name in names if not NEVER_SAVED.fullmatch(name)}
