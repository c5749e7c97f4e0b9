"""Times ONNX Runtime on a case's first data set, and reports in the words of perf_test."""

import argparse
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

from onnxruntime_test.stress import cases


def status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-x", dest="threads", type=int, required=True)
    parser.add_argument("-r", dest="runs", type=int, required=True)
    parser.add_argument("model", type=Path)
    args = parser.parse_args()

    data_set = args.model.parent / "test_data_set_0"
    feed, expected = cases.read_tensors(data_set, "input"), cases.read_tensors(data_set, "output")
    outputs = {name: np.zeros_like(array) for name, array in expected.items()}
    # Python and its libraries are no part of the peer's cost.
    interpreter_bytes = status_bytes("VmRSS")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(args.model, options)
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))

    session.run_with_iobinding(binding)
    seconds = []
    for _ in range(args.runs):
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        seconds.append(time.perf_counter() - start)

    print(f"Peak working set size: {status_bytes('VmHWM') - interpreter_bytes} bytes")
    print(f"P50 Latency: {statistics.median_high(seconds)} s")
    if difference := cases.mismatch(outputs, expected):
        sys.exit(f"ONNX Runtime's result is wrong: {difference}")


if __name__ == "__main__":
    main()
