"""Checks the zoo's cases with onnx_test_runner, and times them beside ONNX Runtime."""

import argparse
import importlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks import results
from benchmarks.compare import format_row, in_new_process, processor, ratio_with_range, take_turns
from benchmarks.run_peer import Growth
from benchmarks.workloads import ROOT, TEST_RUNNER
from onnxruntime_test.stress import cases

RUNTIMES = ("tenon", "onnxruntime")
COLUMNS = ["Model", "Result", "Tolerance", "Largest error", "ms", "Speed ratio (range)"]
COLUMNS += ["Peak MiB", "Planned"]
SECONDS_IN_A_PROCESS = 0.7


class Figures(NamedTuple):
    milliseconds: float
    mebibytes: float
    error: float
    planned: float


def measure(runtime: str, case: Path, threads: int) -> Figures:
    library = importlib.import_module(runtime)
    feed, expected = (cases.read_tensors(case / "test_data_set_0", r) for r in ("input", "output"))
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    growth = Growth()
    session = library.InferenceSession(case / "model.onnx", options)
    session.run(None, feed)
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds) < SECONDS_IN_A_PROCESS:
        start = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - start)
    peak, planned = growth.peak(), 0
    if runtime == "tenon":
        used, plan = session.memory_stats().peak, session.plan(feed)
        planned = (plan.arena_bytes + plan.output_bytes) / (used.arena_bytes + used.output_bytes)
    outputs = dict(zip(expected, session.run(list(expected), feed), strict=True))
    return Figures(median(seconds) * 1e3, peak, cases.largest_error(outputs, expected), planned)


def row(case: Path, matches: bool, threads: int, rounds: int) -> str:
    tolerance = re.findall(r"^per_sample_tolerance: (.*)", (case / "config.txt").read_text())[0]
    figures = take_turns(RUNTIMES, lambda r: in_new_process(measure, r, case, threads), rounds)
    ours, theirs = (Figures(*np.median(each, axis=0)) for each in figures)
    times = [[one.milliseconds for one in each] for each in figures]
    cells = [f"`{case.name}`", "matches" if matches else "**differs**", tolerance]
    cells += [f"{ours.error:.1e} / {theirs.error:.1e}"]
    cells += [f"{ours.milliseconds:,.1f} / {theirs.milliseconds:,.1f}"]
    cells += [ratio_with_range(times[1], times[0])]
    cells += [f"{ours.mebibytes:,.0f} / {theirs.mebibytes:,.0f}", f"{ours.planned:.0%}"]
    return format_row(cells)


def lines(matches: dict[Path, bool], threads: int, rounds: int) -> Iterator[str]:
    yield (
        f"{processor()}, {threads} threads, {rounds} rounds. "
        f"A pair of figures is Tenon / ONNX Runtime {version('onnxruntime')}.\n"
    )
    yield from results.header(COLUMNS)
    yield from (row(case, matched, threads, rounds) for case, matched in matches.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--publish", action="store_true", help="rewrite the table of docs/zoo.md")
    args = parser.parse_args()
    matches = {}
    for number, case in enumerate(args.cases, 1):
        print(f"[{number}/{len(args.cases)}] {case.name}: ", end="", flush=True)
        run = subprocess.run([*TEST_RUNNER, case], capture_output=True, text=True)
        matches[case] = run.returncode == 0
        print("matches" if matches[case] else f"FAILED\n{run.stderr}", flush=True)
    table = lines(matches, args.threads, args.rounds)
    if args.publish:
        results.print_and_publish(ROOT / "docs/zoo.md", "zoo", table)
    else:
        for line in table:
            print(line, flush=True)
    sys.exit(not all(matches.values()))


if __name__ == "__main__":
    main()
