"""Measures Tenon beside ONNX Runtime on the first data set of each case.

Timings on a shared machine swing, so the two take turns, each in a fresh process, and the result
is the median of the rounds' ratios, with their range. Both results are checked.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

PROGRAMS = Path(__file__).parents[1] / "build/release/bin"
TENON = [str(PROGRAMS / "perf_test")]
PEER = [sys.executable, "-m", "benchmarks.run_onnxruntime"]
COLUMNS = ["Model", "Tenon ms", "ONNX Runtime ms", "Speed ratio (range)"]
COLUMNS += ["Tenon peak MiB", "ONNX Runtime peak MiB", "Memory ratio"]


class Measurement(NamedTuple):
    milliseconds: float
    mebibytes: float


def output_of(command: list[str]) -> str:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{' '.join(command)} failed")
    return result.stdout


def measure(command: list[str]) -> Measurement:
    report = output_of(command)
    seconds = re.findall(r"P50 Latency: (\S+) s", report)[0]
    peak = re.findall(r"Peak working set size: (\d+) bytes", report)[0]
    return Measurement(float(seconds) * 1e3, int(peak) / 2**20)


def take_turns(case: Path, flags: list[str], rounds: int) -> list[list[Measurement]]:
    """Returns Tenon's measurements and the peer's."""
    with tempfile.TemporaryDirectory() as folder:
        # perf_test would cycle through all the data sets beside the model.
        for name in ("model.onnx", "config.txt", "test_data_set_0"):
            Path(folder, name).symlink_to(case.resolve() / name)
        output_of([str(PROGRAMS / "onnx_test_runner"), folder])
        results: list[list[Measurement]] = [[], []]
        turns = list(zip((TENON, PEER), results, strict=True))
        for _ in range(rounds):
            for program, measurements in turns:
                measurements.append(measure([*program, *flags, f"{folder}/model.onnx"]))
            turns.reverse()
        return results


def summarise(tenon: list[Measurement], peer: list[Measurement]) -> list[str]:
    speeds = [p.milliseconds / t.milliseconds for t, p in zip(tenon, peer, strict=True)]
    times = [median(m.milliseconds for m in side) for side in (tenon, peer)]
    peaks = [median(m.mebibytes for m in side) for side in (tenon, peer)]
    return [
        *(f"{time:.1f}" for time in times),
        f"{median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f})",
        *(f"{peak:.0f}" for peak in peaks),
        f"{peaks[0] / peaks[1]:.2f}",
    ]


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+", help="folders in the standard test layout")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7, help="processes for each contender")
    parser.add_argument("--runs", type=int, default=40, help="timed runs in each process")
    args = parser.parse_args()
    if min(args.threads, args.rounds, args.runs) < 1:
        parser.error("--threads, --rounds and --runs must be at least 1")

    print(f"ONNX Runtime {version('onnxruntime')}, fp32, {args.threads} threads.")
    print("Tenon leads where the speed ratio is above 1 and the memory ratio below 1.\n")
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    flags = ["-x", str(args.threads), "-r", str(args.runs)]
    for case in args.cases:
        print_row([case.name, *summarise(*take_turns(case, flags, args.rounds))])


if __name__ == "__main__":
    main()
