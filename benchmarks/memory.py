"""Measures planned and resident memory beside ONNX Runtime's, and updates docs/memory.md."""

import argparse
import importlib
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import tenon
from benchmarks import results
from benchmarks.compare import (
    format_row,
    in_new_process,
    output_of,
    processor,
    ratio_with_range,
    take_turns,
)
from benchmarks.run_peer import Growth
from benchmarks.workloads import PROGRAMS, ROOT, TRAINED_MODELS
from onnxruntime_test.stress import cases

MIB = 2**20
RUNTIMES = ("tenon", "onnxruntime")
Sizes = dict[str, int]


def trained(name: str) -> Path:
    return TRAINED_MODELS / name / "model.onnx"


def tokens(new: int, past: int) -> Sizes:
    return {"batch": 1, "sequence": new, "past_sequence": past, "total_sequence": past + new}


REQUESTS = {
    "MiniLM 1x128": (trained("minilm"), {"batch_size": 1, "sequence_length": 128}),
    "MiniLM 32x256": (trained("minilm"), {"batch_size": 32, "sequence_length": 256}),
    "ViT-base, 1": (trained("vit"), {"batch": 1}),
    "ResNet-50, 1": (trained("resnet50"), {"batch": 1}),
    "ResNet-50, 16": (trained("resnet50"), {"batch": 16}),
    "GPT-2, prompt of 256": (trained("gpt2"), tokens(256, past=0)),
    "GPT-2, token 257": (trained("gpt2"), tokens(1, past=256)),
}


def feed_of(session: Any, sizes: Sizes) -> cases.Tensors:
    return {
        x.name: np.ones(
            [sizes.get(dim, dim) for dim in x.shape], x.type[7:-1].replace("float", "f4")
        )
        for x in session.get_inputs()
    }


def added_by_requests(runtime: str, model: Path, sizes: Sizes) -> float:
    session = importlib.import_module(runtime).InferenceSession(model)
    feed = feed_of(session, sizes)
    growth = Growth()
    for _ in range(3):
        session.run(None, feed)
    return growth.peak()


def added_by_loading(runtime: str, model: Path, feeds: list[cases.Tensors]) -> float:
    library = importlib.import_module(runtime)
    growth = Growth()
    session = library.InferenceSession(model)
    for feed in feeds:
        session.run(None, feed)
    return growth.peak()


def left_after_trim(small_requests: int) -> tuple[float, float, float]:
    session = tenon.InferenceSession(trained("minilm"))
    shapes = [(32, 256), *np.random.default_rng(0).integers(1, (3, 5), (small_requests, 2))]
    session.trim()
    growth = Growth()
    for batch, length in shapes:
        session.run(None, feed_of(session, {"batch_size": batch, "sequence_length": length}))
    before = growth.now()
    session.trim()
    return growth.peak(), before, growth.now()


def plan_of(model: Path, sizes: Sizes | None = None) -> tenon.MemoryPlan:
    options = tenon.SessionOptions()
    options.plan_only = True
    session = tenon.InferenceSession(model, options)
    free = {dim: 1 for x in session.get_inputs() for dim in x.shape if isinstance(dim, str)}
    return session.plan(dims=sizes or free)


def request_lines() -> Iterator[str]:
    columns = ["Request", "Arena", "Arena ÷ bound", "Arena + outputs", "Resident", "ONNX Runtime"]
    yield from results.header(columns)
    zoo = sorted((TRAINED_MODELS.parent / "light").glob("*/model.onnx"))
    for name, (model, sizes) in (REQUESTS | {path.parent.name: (path, {}) for path in zoo}).items():
        plan = plan_of(model, sizes)
        resident = [in_new_process(added_by_requests, each, model, sizes) for each in RUNTIMES]
        cells = [
            f"{plan.arena_bytes / MIB:.1f}",
            f"{plan.arena_bytes / plan.lower_bound_bytes:.3f}",
        ]
        totals = [(plan.arena_bytes + plan.output_bytes) / MIB, *resident]
        yield format_row([name, *cells, *(f"{total:.1f}" for total in totals)])


def at_limit(limit: int, sizes: Sizes) -> tuple[float, int]:
    """The seconds that a request takes, and its arena."""
    options = tenon.SessionOptions()
    options.memory_limit = limit
    session = tenon.InferenceSession(trained("minilm"), options)
    feed = feed_of(session, sizes)
    start = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start, session.memory_stats().peak.arena_bytes


def minimum_line() -> str:
    sizes = {"batch_size": 256, "sequence_length": 256}
    limits = [plan_of(trained("minilm"), sizes).minimum_bytes, 0]
    least, free = take_turns(limits, lambda limit: in_new_process(at_limit, limit, sizes), 2)
    speed = ratio_with_range([each[0] for each in free], [each[0] for each in least])
    return (
        f"- Under a limit of its `minimum_bytes`, MiniLM at 256x256 has an arena of "
        f"{least[0][1] / MIB:.1f} MiB instead of {free[0][1] / MIB:.1f}, "
        f"and {speed} times the speed."
    )


def loading_line(name: str, model: Path, feeds: list[cases.Tensors]) -> str:
    weights = plan_of(model).weight_bytes / MIB
    peaks = [in_new_process(added_by_loading, each, model, feeds) for each in RUNTIMES]
    return format_row([name, *(f"{figure:.1f}" for figure in (weights, *peaks))])


def loading_lines(folder: Path) -> Iterator[str]:
    yield from results.header(["Model", "Weights", "Peak while loading", "ONNX Runtime"])
    titles = {"minilm": "MiniLM", "resnet50": "ResNet-50", "vit": "ViT-base", "gpt2": "GPT-2"}
    for name, title in titles.items():
        yield loading_line(title, trained(name), [])
    external = folder / "external.onnx"
    onnx.save(onnx.load(trained("gpt2")), external, save_as_external_data=True)
    yield loading_line("GPT-2, external data", external, [])

    onnx.save(cases.tied_table(cases.noise(32768, 1024)), tied := folder / "tied.onnx")
    feed = {"ids": np.arange(4), "hidden": cases.noise(4, 1024)}
    feeds = [feed | {"embed": np.array(embed)} for embed in (True, False)]
    yield loading_line("A tied table, with a run of each branch", tied, feeds)


def all_lines() -> Iterator[str]:
    yield f"{processor()}; ONNX Runtime {version('onnxruntime')}. All figures are MiB.\n"
    yield from request_lines()
    yield ""
    with tempfile.TemporaryDirectory() as folder:
        yield from loading_lines(Path(folder))
    peak, before, after = in_new_process(left_after_trim, 10_000)
    yield (
        f"\n- MiniLM at 32x256 adds {peak:.1f} MiB. After 10,000 small requests of varied shapes, "
        f"{before:.1f} are left, and after `trim()`, {after:.1f}."
    )
    yield minimum_line()
    bind, run = map(float, output_of([str(PROGRAMS / "rebind"), str(trained("minilm"))]).split())
    yield (
        f"- Binding MiniLM to a new length, offsets included, takes {bind * 1e6:.0f} µs: "
        f"{bind / run:.1%} of a request at 1x128."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=ROOT / "docs/memory.md")
    results.print_and_publish(parser.parse_args().page, "figures", all_lines())


if __name__ == "__main__":
    main()
