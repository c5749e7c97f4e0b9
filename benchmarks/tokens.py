"""Times 4-bit decoders beside onnxruntime-genai and llama.cpp, into docs/benchmarks.md."""

import argparse
import importlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import results
from benchmarks.compare import format_row, in_new_process, processor, ratio_with_range, take_turns
from benchmarks.generation import ids, write_folder, write_gguf
from benchmarks.workloads import ROOT

DECODED = 16
THREADS = len(os.sched_getaffinity(0))

# Starts a sequence, and returns what appends tokens to it and computes the last one's logits.
Start = Callable[[], Callable[[list[int]], object]]


def tenon(folder: Path, longest: int, float16_cache: bool) -> Start:
    session = importlib.import_module("tenon").InferenceSession(folder / "model.onnx")

    def start() -> Callable[[list[int]], object]:
        state = session.create_state(capacity=longest, float16_cache=float16_cache)

        def append(tokens: list[int]) -> object:
            mask = np.ones((1, state.length + len(tokens)), np.int64)
            feed = {"input_ids": np.array([tokens]), "attention_mask": mask}
            return session.run(["logits"], feed, state=state, last_position_only=True)

        return append

    return start


def genai(folder: Path, longest: int) -> Start:
    library = importlib.import_module("onnxruntime_genai")
    model = library.Model(str(folder))

    def start() -> Callable[[list[int]], object]:
        parameters = library.GeneratorParams(model)
        parameters.set_search_options(max_length=longest + 1, min_length=0)
        generator = library.Generator(model, parameters)
        return lambda tokens: generator.append_tokens(np.array([tokens]))

    return start


def llama(folder: Path, longest: int) -> Start:
    model = importlib.import_module("llama_cpp").Llama(
        str(folder / "model.gguf"),
        n_ctx=longest,
        n_threads=THREADS,
        n_threads_batch=THREADS,
        flash_attn=True,
        verbose=False,
    )

    def start() -> Callable[[list[int]], object]:
        model.reset()
        return model.eval

    return start


PAIRS: dict[str, tuple[Callable[[Path, int], Start], ...]] = {
    "onnxruntime-genai": (partial(tenon, float16_cache=False), genai),
    "llama.cpp": (partial(tenon, float16_cache=True), llama),
}


def rates(load: Callable[[Path, int], Start], folder: Path, lengths: list[int]) -> list[float]:
    """Tokens per second: of each prefill, and of the decoding after it."""
    start = load(folder, max(lengths) + DECODED)
    start()(ids(8))

    def seconds(append: Callable[[list[int]], object], tokens: list[int]) -> float:
        before = time.perf_counter()
        append(tokens)
        return time.perf_counter() - before

    figures = []
    for length in lengths:
        append = start()
        figures.append(length / seconds(append, ids(length)))
        figures.append(1 / median(seconds(append, [token]) for token in ids(DECODED)))
    return figures


def all_lines(lengths: list[int], rounds: int) -> Iterator[str]:
    peers = [f"{name} {version(name)}" for name in ("llama-cpp-python", "onnxruntime-genai")]
    yield f"{processor()}, {THREADS} threads; {'; '.join(peers)}.\n"
    yield from results.header(["Peer", "Work", "Tenon, tokens/s", "The peer", "Ratio (range)"])
    works = [f"{work} {length:,}" for length in lengths for work in ("Prefill of", "Decode at")]
    with tempfile.TemporaryDirectory() as name:
        write_folder(folder := Path(name))
        write_gguf(folder / "model.gguf")
        for peer, pair in PAIRS.items():
            sides = take_turns(
                pair, lambda load: in_new_process(rates, load, folder, lengths), rounds
            )
            for index, work in enumerate(works):
                ours, theirs = ([each[index] for each in side] for side in sides)
                speeds = [f"{median(side):.0f}" for side in (ours, theirs)]
                yield format_row([peer, work, *speeds, ratio_with_range(ours, theirs)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=ROOT / "docs/benchmarks.md")
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 512, 2048])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    results.print_and_publish(args.page, "tokens", all_lines(args.lengths, args.rounds))


if __name__ == "__main__":
    main()
