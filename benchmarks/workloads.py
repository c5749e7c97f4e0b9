"""What is measured, and who competes. A line in WORKLOADS is a row on the page."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from onnxruntime_test.stress import cases

ROOT = Path(__file__).parents[1]
PROGRAMS = ROOT / "build/release/bin"
TRAINED_MODELS = ROOT / "build/testdata/models"
PERF_TEST = [str(PROGRAMS / "perf_test")]
TEST_RUNNER = [str(PROGRAMS / "onnx_test_runner")]
PEER = [sys.executable, "-m", "benchmarks.run_peer"]

Case = tuple[onnx.ModelProto, cases.Tensors]


class Contender(NamedTuple):
    name: str
    threads: int
    # Takes perf_test's -r or -t, and a model.
    command: list[str]
    # Takes the case's folder. For a command that does not check its own result.
    check: list[str] | None = None


def runtimes(threads: int) -> list[Contender]:
    flags = ["-x", str(threads)]
    return [
        Contender("Tenon", threads, [*PERF_TEST, *flags], TEST_RUNNER),
        Contender("ONNX Runtime", threads, [*PEER, "onnxruntime", *flags]),
        Contender("OpenVINO", threads, [*PEER, "openvino", *flags]),
    ]


def runtimes_beside_others(threads: int) -> list[Contender]:
    prefix = [sys.executable, "-m", "benchmarks.beside_others"]
    return [each._replace(command=[*prefix, *each.command]) for each in runtimes(threads)]


def execution_modes(threads: int) -> list[Contender]:
    """One thread in a step, whatever `threads` is: the gain must come from the branches."""
    sequential = [*PERF_TEST, "-x", "1"]
    return [
        Contender("Tenon, parallel", 2, [*sequential, "-P", "-y", "2"], [*TEST_RUNNER, "-x"]),
        Contender("Tenon, sequential", 1, sequential, TEST_RUNNER),
    ]


def trained(name: str, batch: int, repeats: int = 1, feed_of: str | None = None) -> Case:
    """Fills the batch with rotations of a first data set, so that its items differ."""
    item = cases.read_tensors(TRAINED_MODELS / (feed_of or name) / "test_data_set_0", "input")
    item = {key: np.tile(array, repeats) for key, array in item.items()}
    feed = {
        key: np.concatenate([np.roll(array, shift, -1) for shift in range(batch)])
        for key, array in item.items()
    }
    return onnx.load(TRAINED_MODELS / name / "model.onnx"), feed


def two_branches(rows: int, width: int, layers: int) -> Case:
    """Two stacks of dense layers that share only their input and a last addition."""
    nodes: list[onnx.NodeProto] = []
    weights: cases.Tensors = {}
    ends = []
    for branch in ("left", "right"):
        value = "x"
        for layer in (f"{branch}{index}" for index in range(layers)):
            # At this scale, values keep their size from layer to layer.
            weight = cases.noise(width, width, seed=len(weights)) * (6 / width) ** 0.5
            weights[f"{layer}_weight"] = weight
            nodes += [
                helper.make_node("MatMul", [value, f"{layer}_weight"], [f"{layer}_product"]),
                helper.make_node("Relu", [f"{layer}_product"], [layer]),
            ]
            value = layer
        ends.append(value)
    nodes.append(helper.make_node("Add", ends, ["y"]))
    x, y = (cases.declare(name, [rows, width]) for name in "xy")
    return cases.make_model(nodes, [x], [y], weights), {"x": cases.noise(rows, width)}


class Workload(NamedTuple):
    make: Callable[[], Case]
    # The first is compared with each of the others.
    contenders: Callable[[int], list[Contender]] = runtimes


WORKLOADS = {
    "MiniLM 1x128": Workload(partial(trained, "minilm", batch=1)),
    "MiniLM 32x256": Workload(partial(trained, "minilm", batch=32, repeats=2)),
    "ViT-base": Workload(partial(trained, "vit", batch=1, feed_of="resnet50")),
    "ResNet-50 batch 1": Workload(partial(trained, "resnet50", batch=1)),
    "ResNet-50 batch 16": Workload(partial(trained, "resnet50", batch=16)),
    "MiniLM 1x128, shared cores": Workload(
        partial(trained, "minilm", batch=1), runtimes_beside_others
    ),
    "Two branches": Workload(partial(two_branches, rows=256, width=768, layers=4), execution_modes),
}
