"""Times decoding beside ONNX Runtime, and updates docs/language-models.md."""

import argparse
import importlib
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import onnx

from benchmarks import decoders, results
from benchmarks.compare import format_row, in_new_process, processor, ratio_with_range, take_turns
from benchmarks.run_peer import Growth
from benchmarks.workloads import ROOT, TRAINED_MODELS
from onnxruntime_test.stress import cases

TOKENS = 24
SIZES = decoders.SMOLLM2_135M
Step = Callable[[cases.Tensors], np.ndarray]


class Figures(NamedTuple):
    seconds: float  # For one token.
    mebibytes: float
    logits: np.ndarray


def with_state(session: Any, past: Callable[[str], np.ndarray]) -> Step:
    state = session.create_state()
    state.load({name: past(name) for name in state.inputs})
    return lambda feed: session.run(["logits"], feed, state=state)[0]


def with_binding(session: Any, past: Callable[[str], np.ndarray], shared: bool) -> Step:
    """ONNX Runtime's best: presents are fed back without a copy, or share one buffer."""
    wrap = importlib.import_module("onnxruntime").OrtValue.ortvalue_from_numpy
    room = [(0, 0), (0, 0), (0, TOKENS * shared), (0, 0)]
    names = [x.name for x in session.get_inputs() if x.name.startswith("past_key_values.")]
    values = [wrap(np.pad(past(name), room)) for name in names]

    def step(feed: cases.Tensors) -> np.ndarray:
        binding = session.io_binding()
        binding.bind_output("logits")
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        for name, value in zip(names, values, strict=True):
            binding.bind_ortvalue_input(name, value)
            present = name.replace("past_key_values", "present")
            if shared:
                binding.bind_ortvalue_output(present, value)
            else:
                binding.bind_output(present)
        session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        if not shared:
            values[:] = presents
        return logits.numpy()

    return step


def decode(runtime: str, model: Path, context: int) -> Figures:
    library = importlib.import_module(runtime)
    growth = Growth()
    session = library.InferenceSession(model)
    has_positions = any(x.name == "position_ids" for x in session.get_inputs())

    def past(name: str) -> np.ndarray:
        return cases.noise(1, SIZES.kv_heads, context, SIZES.head_size, seed=sum(name.encode()))

    if runtime == "tenon":
        step = with_state(session, past)
    else:
        step = with_binding(session, past, shared=not has_positions)
    seconds = []
    for position in range(context, context + TOKENS):
        feed = {
            "input_ids": np.array([[position]]),
            "attention_mask": np.ones((1, position + 1), np.int64),
        }
        if has_positions:
            feed["position_ids"] = np.array([[position]])
        start = time.perf_counter()
        logits = step(feed)
        seconds.append(time.perf_counter() - start)
    return Figures(median(seconds), growth.now(), logits.ravel())


def line(name: str, model: Path, context: int, rounds: int) -> str:
    ours, theirs = take_turns(
        ["tenon", "onnxruntime"], lambda each: in_new_process(decode, each, model, context), rounds
    )
    a, b = ours[0].logits, theirs[0].logits
    if (cosine := a @ b / np.linalg.norm(a) / np.linalg.norm(b)) < 0.999:
        raise SystemExit(f"{name}: the logits differ, with a cosine of {cosine}")
    times = [[each.seconds for each in side] for side in (ours, theirs)]
    speeds = [f"{1 / median(side):.1f}" for side in times]
    memory = [f"{median(each.mebibytes for each in side):.0f}" for side in (ours, theirs)]
    return format_row([name, str(context), *speeds, ratio_with_range(times[1], times[0]), *memory])


def all_lines(contexts: list[int], rounds: int) -> Iterator[str]:
    yield f"{processor()}; ONNX Runtime {version('onnxruntime')}.\n"
    columns = ["Export", "Context", "Tokens/s", "ONNX Runtime", "Ratio (range)"]
    yield from results.header([*columns, "Resident MiB", "ONNX Runtime"])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(decoders.genai_decoder(), quantized := Path(folder, "model.onnx"))
        models = {
            "torch, fp32": TRAINED_MODELS / "smollm2/model.onnx",
            "GroupQueryAttention, 4-bit": quantized,
        }
        for name, model in models.items():
            yield from (line(name, model, context, rounds) for context in contexts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=ROOT / "docs/language-models.md")
    parser.add_argument("--contexts", type=int, nargs="+", default=[128, 2048])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    results.print_and_publish(args.page, "figures", all_lines(args.contexts, args.rounds))


if __name__ == "__main__":
    main()
