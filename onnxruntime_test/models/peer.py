"""ONNX Runtime, as the source of expected results. Needs requirements/peers.txt.

As a program, checks that ONNX Runtime agrees with the expected outputs of a folder of cases.
"""

import argparse
import sys
from pathlib import Path

import onnxruntime

from onnxruntime_test.stress import cases


class Peer:
    """Runs a model as written: no graph optimisation, and no reuse of memory."""

    def __init__(self, model: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = options.enable_mem_reuse = options.enable_cpu_mem_arena = False
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(model, options)

    def run(self, feed: cases.Tensors) -> cases.Tensors:
        names = [output.name for output in self.session.get_outputs()]
        # An input that is also an output comes back as the feed's own memory.
        results = [array.copy() for array in self.session.run(names, feed)]
        return dict(zip(names, results, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="folder of cases")
    models = sorted(parser.parse_args().root.glob("*/model.onnx"))
    if not models:
        sys.exit("no cases found")
    for model in models:
        peer = Peer(model)
        for data_set in model.parent.glob("test_data_set_*"):
            actual = peer.run(cases.read_tensors(data_set, "input"))
            if difference := cases.mismatch(actual, cases.read_tensors(data_set, "output")):
                sys.exit(f"{data_set}: ONNX Runtime disagrees: {difference}")
    print(f"ONNX Runtime agrees with all {len(models)} cases")


if __name__ == "__main__":
    main()
