"""Writes the nine zoo architectures that ship with the onnx package as standard test cases.

Inputs, expected outputs and tolerances are those of ONNX's own backend test.
"""

import argparse
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner

from onnxruntime_test.stress import cases


def write_cases(out: Path) -> None:
    for test in loader.load_model_tests(kind="real"):
        stem = Path(loader.DATA_DIR, "light", f"light_{test.model_name}")
        model = onnx.load(f"{stem}.onnx")
        weights = {tensor.name for tensor in model.graph.initializer}
        feed = {
            x.name: Runner.generate_dummy_data(x)
            for x in model.graph.input
            if x.name not in weights
        }
        result = {
            y.name: numpy_helper.to_array(onnx.load_tensor(f"{stem}_output_{index}.pb"))
            for index, y in enumerate(model.graph.output)
        }
        cases.write_model(out / test.model_name, model)
        cases.write_data_sets(out / test.model_name, [feed], [result], test.rtol, test.atol)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="folder to write the cases to")
    write_cases(parser.parse_args().out)


if __name__ == "__main__":
    main()
