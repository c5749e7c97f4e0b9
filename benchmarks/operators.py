"""Times single operators beside ONNX Runtime, and updates docs/operators.md."""

import argparse
import importlib
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import results
from benchmarks.compare import format_row, in_new_process, processor, ratio_with_range, take_turns
from benchmarks.workloads import ROOT
from onnxruntime_test.python.nodes import Node, noise

RUNTIMES = ("tenon", "onnxruntime")
THREADS = 2
ROUNDS = 3
SECONDS = 0.3


def convolution(operator: str, x: list[int], w: list[int], **attributes: Any) -> Node:
    return Node(
        operator, [noise(*x), noise(*w) / np.float32(np.prod(w[1:])) ** 0.5], fed=1, **attributes
    )


def recurrent(operator: str, gates: int, steps: int, batch: int, width: int) -> Node:
    w, r = noise(2, 2, gates * width, width) / np.float32(width) ** 0.5
    inputs = [noise(steps, batch, width), w, r, noise(2, 2 * gates * width)]
    return Node(operator, inputs, fed=1, hidden_size=width, direction="bidirectional")


def resize(mode: str, shape: list[int], factor: float) -> Node:
    scales = np.array([1, 1, factor, factor], np.float32)
    return Node("Resize", [noise(*shape), None, scales], fed=1, mode=mode)


def spectrogram(length: int, hop: int) -> Node:
    window = np.hanning(length).astype(np.float32)
    return Node("STFT", [noise(1, 160_000, 1), np.array(hop), window], fed=1)


def suppression(boxes: int, classes: int) -> Node:
    random = np.random.default_rng(0)
    corners = random.uniform(0, 600, (1, boxes, 2))
    places = np.concatenate([corners, corners + random.uniform(20, 200, corners.shape)], -1)
    scores = random.random((1, classes, boxes)) ** 8
    inputs = [each.astype(np.float32) for each in (places, scores)]
    limits = [np.array([100]), np.array([0.5], np.float32), np.array([0.25], np.float32)]
    return Node("NonMaxSuppression", [*inputs, *limits], fed=2)


CASES: dict[str, Callable[[], Node]] = {
    "Conv 1-D, 256 channels, 7 taps": lambda: convolution(
        "Conv", [1, 256, 2000], [256, 256, 7], pads=[3, 3]
    ),
    "Conv 3-D, 32 channels": lambda: convolution(
        "Conv", [1, 32, 16, 32, 32], [32, 32, 3, 3, 3], pads=[1] * 6
    ),
    "Conv, depthwise 3x3": lambda: convolution(
        "Conv", [1, 144, 56, 56], [144, 1, 3, 3], pads=[1] * 4, group=144
    ),
    "ConvTranspose 1-D, stride 8": lambda: convolution(
        "ConvTranspose", [1, 256, 500], [256, 128, 16], strides=[8], pads=[4, 4]
    ),
    "ConvTranspose 2-D, stride 2": lambda: convolution(
        "ConvTranspose", [1, 128, 48, 48], [128, 64, 4, 4], strides=[2, 2], pads=[1] * 4
    ),
    "Resize, nearest, up": lambda: resize("nearest", [1, 64, 80, 80], 2),
    "Resize, linear, up": lambda: resize("linear", [1, 64, 80, 80], 2),
    "Resize, cubic, down": lambda: resize("cubic", [1, 3, 720, 1280], 0.3),
    "LSTM, 256 wide, one sequence": lambda: recurrent("LSTM", 4, 200, 1, 256),
    "LSTM, 256 wide, 16 sequences": lambda: recurrent("LSTM", 4, 50, 16, 256),
    "GRU, 256 wide, one sequence": lambda: recurrent("GRU", 3, 200, 1, 256),
    "Einsum, attention scores": lambda: Node(
        "Einsum", list(noise(2, 4, 256, 8, 64)), equation="bqhd,bkhd->bhqk"
    ),
    "STFT, frames of 400": lambda: spectrogram(400, 160),
    "STFT, frames of 1,024": lambda: spectrogram(1024, 256),
    "TopK, 50 of 50,000": lambda: Node("TopK", [noise(8, 50_000), np.array([50])], 2, fed=1),
    "TopK, 8 of 64": lambda: Node("TopK", [noise(4096, 64), np.array([8])], 2, fed=1),
    "NonMaxSuppression, 8,400 boxes": lambda: suppression(8400, 20),
}


def measure(runtime: str, case: str) -> tuple[float, list[np.ndarray]]:
    """The median time in milliseconds, and the outputs."""
    library = importlib.import_module(runtime)
    node = CASES[case]()
    options = library.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    session = library.InferenceSession(node.model.SerializeToString(), options)
    outputs = session.run(None, node.feeds)
    times: list[float] = []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        session.run(None, node.feeds)
        times.append(time.perf_counter() - start)
    return median(times) * 1e3, outputs


def row(case: str) -> str:
    rounds = take_turns(RUNTIMES, lambda runtime: in_new_process(measure, runtime, case), ROUNDS)
    for actual, expected in zip(rounds[0][0][1], rounds[1][0][1], strict=True):
        np.testing.assert_allclose(
            actual,
            expected,
            atol=1e-3 * np.abs(expected).max() * (expected.dtype.kind == "f"),
            err_msg=case,
        )
    ours, theirs = ([milliseconds for milliseconds, _ in each] for each in rounds)
    times = [f"{median(each):.2f}" for each in (ours, theirs)]
    return format_row([case, *times, ratio_with_range(theirs, ours)])


def all_lines(cases: list[str]) -> Iterator[str]:
    yield f"{processor()}, {THREADS} threads; ONNX Runtime {version('onnxruntime')}.\n"
    yield from results.header(["Operator", "Tenon, ms", "ONNX Runtime, ms", "Speed ratio (range)"])
    yield from map(row, cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", help="print only rows with this in their name")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/operators.md")
    args = parser.parse_args()
    if args.filter is None:
        results.print_and_publish(args.page, "speed", all_lines(list(CASES)))
    else:
        chosen = [case for case in CASES if args.filter.casefold() in case.casefold()]
        print(*all_lines(chosen), sep="\n")


if __name__ == "__main__":
    main()
