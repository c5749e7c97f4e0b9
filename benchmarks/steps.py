"""A model's costliest kinds of step, from Tenon's profile, against the machine's limits."""

import json
import tempfile
from collections import defaultdict
from math import prod
from pathlib import Path
from typing import Any

from benchmarks.compare import output_of
from benchmarks.results import Step
from benchmarks.workloads import PERF_TEST

RUNS = 10  # Enough that a cold start does not make the first step look costly.
SHOWN = 3


def operations(operator: str, inputs: list[list[int]], output: list[int]) -> int:
    """Two for each multiplication and addition of a product, where the profile shows its size."""
    if operator.endswith(("MatMul", "Gemm")):
        return 2 * prod(output) * inputs[0][-1]
    if operator.endswith("Conv"):
        return 2 * prod(output) * prod(inputs[1][1:])
    if operator == "tenon.Attention":
        batch, heads, _, size = inputs[0]
        return 4 * prod(output) * prod(inputs[1]) // (batch * heads * size)
    return 0


def summarize(events: list[dict[str, Any]]) -> list[Step]:
    """Steps are of a kind if their operator and the shape of their second input agree."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for event in (each for each in events if each.get("cat") == "Node"):
        facts = event["args"]
        inputs, outputs = (
            [shape for tensor in facts[f"{role}_type_shape"] for shape in tensor.values()]
            for role in ("input", "output")
        )
        operator = facts["op_name"]
        name = operator.removeprefix("tenon.").removeprefix("Fused").removeprefix("ChannelsLast")
        if len(inputs) > 1:
            name += " " + "x".join(map(str, inputs[1]))
        moved = sum(int(facts[f"{kind}_size"]) for kind in ("activation", "parameter", "output"))
        for index, amount in enumerate(
            [event["dur"] / 1e6, operations(operator, inputs, outputs[0]), moved]
        ):
            totals[name][index] += amount
    whole = sum(seconds for seconds, _, _ in totals.values())
    costliest = sorted(totals.items(), key=lambda item: -item[1][0])[:SHOWN]
    return [
        Step(
            name=name,
            share=round(seconds / whole, 3),
            flops_per_second=round(flops / seconds),
            bytes_per_second=round(moved / seconds),
        )
        for name, (seconds, flops, moved) in costliest
    ]


def costliest_steps(model: Path, threads: int) -> list[Step]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-x", str(threads), "-r", str(RUNS), "-p", f"{folder}/profile"]
        output_of([*PERF_TEST, *flags, str(model)])
        (trace,) = Path(folder).iterdir()
        return summarize(json.loads(trace.read_text()))
