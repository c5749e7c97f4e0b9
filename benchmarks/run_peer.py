"""Times a peer on a case's first data set and checks its result. Speaks as perf_test does."""

import argparse
import importlib
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np

from onnxruntime_test.stress import cases

# Reads the bound inputs and writes into the bound outputs, as a run of perf_test does.
Request = Callable[[], object]


def bind_onnxruntime(
    ort: ModuleType, model: Path, threads: int, feed: cases.Tensors, outputs: cases.Tensors
) -> Request:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options)
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(array))
    return lambda: session.run_with_iobinding(binding)


def bind_openvino(
    ov: ModuleType, model: Path, threads: int, feed: cases.Tensors, outputs: cases.Tensors
) -> Request:
    core = ov.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in feed.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # It would choose bf16 where the processor has it.
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it takes one thread for each core, whatever is asked.
    }
    compiled = core.compile_model(network, "CPU", settings)
    if (used := compiled.get_property("INFERENCE_NUM_THREADS")) != threads:
        sys.exit(f"OpenVINO takes {used} threads, not {threads}; pass --threads {used}")
    request = compiled.create_infer_request()
    for name, array in (feed | outputs).items():
        request.set_tensor(name, ov.Tensor(array, shared_memory=True))
    return lambda: request.infer(share_outputs=True)


BINDERS = {"onnxruntime": bind_onnxruntime, "openvino": bind_openvino}


def status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


class Growth:
    """Of resident memory since this was made, in MiB."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        self.start = status_bytes("VmRSS")

    def now(self) -> float:
        return (status_bytes("VmRSS") - self.start) / 2**20

    def peak(self) -> float:
        return (status_bytes("VmHWM") - self.start) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=BINDERS)
    parser.add_argument("-x", dest="threads", type=int, required=True)
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("-r", dest="runs", type=int, default=0)
    length.add_argument("-t", dest="seconds", type=float, default=0)
    parser.add_argument("model", type=Path)
    args = parser.parse_args()

    # Importing OpenVINO sends a usage event, unless importing this package fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    library = importlib.import_module(args.peer)
    data_set = args.model.parent / "test_data_set_0"
    feed = {name: array.copy() for name, array in cases.read_tensors(data_set, "input").items()}
    expected = cases.read_tensors(data_set, "output")
    outputs = {name: np.zeros_like(array) for name, array in expected.items()}
    # Python and its libraries are no part of the peer's cost.
    interpreter_bytes = status_bytes("VmRSS")

    opened = time.perf_counter()
    request = BINDERS[args.peer](library, args.model, args.threads, feed, outputs)
    loaded = time.perf_counter()
    request()
    print(f"First inference time cost: {(time.perf_counter() - loaded) * 1e3} ms")
    print(f"Session creation time cost: {loaded - opened} s")
    seconds: list[float] = []
    end = time.perf_counter() + args.seconds
    while len(seconds) < max(args.runs, 1) or time.perf_counter() < end:
        start = time.perf_counter()
        request()
        seconds.append(time.perf_counter() - start)

    print(f"Peak working set size: {status_bytes('VmHWM') - interpreter_bytes} bytes")
    print(f"P50 Latency: {statistics.median_high(seconds)} s")
    if difference := cases.mismatch(outputs, expected):
        sys.exit(f"the result of {args.peer} is wrong: {difference}")


if __name__ == "__main__":
    main()
