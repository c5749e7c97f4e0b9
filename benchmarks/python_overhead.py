"""Measures what the Python package costs beside ONNX Runtime's, apart from a model's own work.

The two take turns, each time in a fresh process. Figures are medians over the rounds.
"""

import argparse
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from statistics import median
from textwrap import dedent

from benchmarks.compare import output_of, print_row
from onnxruntime_test.python import graphs

MODELS = {"relu": graphs.RELU, "square": graphs.SQUARE}

# Each is a program that prints one number. NumPy is imported first: its time would drown the rest.
PRELUDE = """
import importlib, sys, time, timeit
import numpy as np
start = time.perf_counter()
ort = importlib.import_module(sys.argv[1])
imported = time.perf_counter()
def load(name):
    return ort.InferenceSession(f"{sys.argv[2]}/{name}.onnx")
def microseconds(call):
    return min(timeit.repeat(call, number=2000, repeat=10)) / 2000 * 1e6
x = np.ones((1, 3), np.float32)
"""
PROBES = {
    "Import after NumPy, ms": "print((imported - start) * 1e3)",
    "`run` on one node, µs": """
        session = load("relu")
        print(microseconds(lambda: session.run(None, {"x": x})))
    """,
    "`run_with_iobinding` on one node, µs": """
        session = load("relu")
        binding, y = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(x.copy())
        binding.bind_cpu_input("x", x)
        binding.bind_ortvalue_output("y", y)
        print(microseconds(lambda: session.run_with_iobinding(binding)))
    """,
    "Ten idle sessions, % of a core": """
        sessions = [load("square") for _ in range(10)]
        for session in sessions:
            session.run(None, {"x": np.ones((256, 256), np.float32)})
        time.sleep(1)
        before = time.process_time()
        time.sleep(1)
        print((time.process_time() - before) * 100)
    """,
}


def measure(probe: str, folder: str, rounds: int) -> list[str]:
    figures: dict[str, list[float]] = {"tenon": [], "onnxruntime": []}
    turns = list(figures)
    for _ in range(rounds):
        for package in turns:
            command = [sys.executable, "-c", PRELUDE + dedent(probe), package, folder]
            figures[package].append(float(output_of(command)))
        turns.reverse()
    ratios = [ours / peers for ours, peers in zip(*figures.values(), strict=True)]
    return [
        *(f"{median(side):.3g}" for side in figures.values()),
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="processes for each contender")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    print(f"ONNX Runtime {version('onnxruntime')}. Tenon leads where the ratio is below 1.\n")
    print_row(["Cost", "Tenon", "ONNX Runtime", "Ratio (range)"])
    print_row(["---"] * 4)
    with tempfile.TemporaryDirectory() as folder:
        for name, model in MODELS.items():
            Path(folder, f"{name}.onnx").write_bytes(model)
        for title, probe in PROBES.items():
            print_row([title, *measure(probe, folder, args.rounds)])


if __name__ == "__main__":
    main()
