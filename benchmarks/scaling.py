"""Measures very large graphs and very long loops, and updates docs/operators.md."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import onnx.parser

import tenon
from benchmarks import results
from benchmarks.compare import format_row, in_new_process, processor, take_turns
from benchmarks.run_peer import Growth
from benchmarks.workloads import ROOT
from onnxruntime_test.stress import cases, large_graphs

SIZES = (10_000, 100_000)
ROUNDS = 5
APPEND = """
    <ir_version: 10, opset_import: ["" : 21]>
    append (int64 trips) => (int64[n] all) {
      none = SequenceEmpty<dtype = 7>()
      list = Loop(trips, "", none) <body =
          step (int64 i, bool go, seq(int64) before) => (bool on, seq(int64) after) {
        on = Identity(go)
        after = SequenceInsert(before, i)
      }>
      all = ConcatFromSequence<axis = 0, new_axis = 1>(list)
    }"""


def load_and_run(folder: Path) -> tuple[float, float, float]:
    """Seconds to load, seconds until the first result, and the peak in MiB."""
    feed = cases.read_tensors(folder / "test_data_set_0", "input")
    expected = cases.read_tensors(folder / "test_data_set_0", "output")
    growth, start = Growth(), time.perf_counter()
    session = tenon.InferenceSession(folder / "model.onnx")
    loaded = time.perf_counter()
    outputs = session.run(list(expected), feed)
    figures = loaded - start, time.perf_counter() - start, growth.peak()
    if difference := cases.mismatch(dict(zip(expected, outputs, strict=True)), expected):
        raise ValueError(f"{folder.name}: {difference}")
    return figures


def loop_seconds(trips: int) -> float:
    session = tenon.InferenceSession(onnx.parser.parse_model(APPEND).SerializeToString())
    start = time.perf_counter()
    (numbers,) = session.run(None, {"trips": np.array(trips)})
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(numbers, np.arange(trips))
    return seconds


def growth(small: float, large: float, digits: int) -> str:
    return f"{small:.{digits}f} → {large:.{digits}f} ({large / small:.1f}×)"  # noqa: RUF001


def all_lines(folder: Path) -> Iterator[str]:
    yield f"{processor()}; medians of {ROUNDS} fresh processes.\n"
    title = f"{SIZES[0]:,} → {SIZES[1]:,} nodes"
    yield from results.header([title, "Load, s", "Load and first run, s", "Peak MiB"])
    for form in large_graphs.FORMS:
        folders = [folder / f"{form}_{size}" for size in SIZES]
        for size, case in zip(SIZES, folders, strict=True):
            large_graphs.write(form, size, case)
        rounds = take_turns(folders, lambda case: in_new_process(load_and_run, case), ROUNDS)
        small, large = np.median(rounds, axis=1)
        yield format_row([f"`{form}`", *map(growth, small, large, (2, 2, 0))])
    loops = take_turns(SIZES, lambda trips: in_new_process(loop_seconds, trips), ROUNDS)
    yield (
        f"\nA `Loop` that appends to a sequence, in seconds for {SIZES[0]:,} → {SIZES[1]:,} trips: "
        f"{growth(median(loops[0]), median(loops[1]), 3)}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=ROOT / "docs/operators.md")
    page = parser.parse_args().page
    with tempfile.TemporaryDirectory() as folder:
        results.print_and_publish(page, "scaling", all_lines(Path(folder)))


if __name__ == "__main__":
    main()
