"""The method of every comparison.

Timings on a shared machine swing, so the contenders take turns, each time in a fresh process, and
a result is the median of the rounds' ratios, with their range.
"""

import multiprocessing
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import NamedTuple, TypeVar

Contender = TypeVar("Contender")
Figure = TypeVar("Figure")

VECTOR_FLAGS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}


class Measurement(NamedTuple):
    milliseconds: float
    mebibytes: float
    first_milliseconds: float  # From opening the file to the first result.


def output_of(command: list[str]) -> str:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{' '.join(command)} failed")
    return result.stdout


def in_new_process(function: Callable[..., Figure], *arguments: object) -> Figure:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def processor() -> str:
    """With its vector instructions, since a virtual machine's name for it omits the generation."""
    listing = output_of(["env", "LC_ALL=C", "lscpu"])
    name: str = re.findall(r"Model name:\s*(.*)", listing)[0]
    widest = [label for flag, label in VECTOR_FLAGS.items() if flag in listing.split()]
    return " with ".join([name, *widest[:1]])


def read_report(report: str) -> Measurement:
    """From what perf_test prints."""
    seconds = re.findall(r"P50 Latency: (\S+) s", report)[0]
    peak = re.findall(r"Peak working set size: (\d+) bytes", report)[0]
    loading = re.findall(r"Session creation time cost: (\S+) s", report)[0]
    first = re.findall(r"First inference time cost: (\S+) ms", report)[0]
    return Measurement(float(seconds) * 1e3, int(peak) / 2**20, float(loading) * 1e3 + float(first))


def take_turns(
    contenders: Sequence[Contender], measure: Callable[[Contender], Figure], rounds: int
) -> list[list[Figure]]:
    """Returns each contender's figures. Each round starts with the next contender."""
    figures: list[list[Figure]] = [[] for _ in contenders]
    for first in range(rounds):
        for turn in range(first, first + len(contenders)):
            index = turn % len(contenders)
            figures[index].append(measure(contenders[index]))
    return figures


def ratio_with_range(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """Divides round by round, so that a slow minute cancels out."""
    ratios = [above / below for above, below in zip(numerators, denominators, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def format_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def print_row(cells: Sequence[str]) -> None:
    print(format_row(cells), flush=True)
