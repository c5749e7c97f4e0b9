"""Graphs of very many tiny nodes, to show how load and planning time scale.

    chain   one long dependency chain, with two values alive at a time
    wide    a tree that fans out to N/4 values, then one that joins them
    layered sqrt(N) lanes, with skip connections that give lifetimes of all lengths

Every node depends on the input and feeds the output, so an optimiser has little to remove.
"""

import math
import random
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxruntime_test.stress import cases

WIDTH = 4
WEIGHTS = {"step": np.array([1, -2, 3, -1], np.float32) / 256, "rotation": np.array([1, 2, 3, 0])}


class Nodes(list[onnx.NodeProto]):
    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"v{len(self)}"
        self.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output


def chain(size: int) -> Nodes:
    nodes, rng, x = Nodes(), random.Random(size), "x"
    while len(nodes) < size:
        match rng.choice(["Add", "Sub", "Neg", "Gather"]):
            case "Neg":
                x = nodes.add("Neg", x)
            case "Gather":
                x = nodes.add("Gather", x, "rotation", axis=1)
            case op_type:
                x = nodes.add(op_type, x, "step")
    return nodes


def wide(size: int) -> Nodes:
    nodes, leaves = Nodes(), deque(["x"])
    while len(leaves) < size // 4:
        x = leaves.popleft()
        leaves += [nodes.add("Add", x, "step"), nodes.add("Gather", x, "rotation", axis=1)]
    # Each leaf has two readers in unrelated places, so most orders keep many leaves alive.
    shuffled = random.Random(size).sample(leaves, len(leaves))
    pairs = [nodes.add("Max", a, b) for a, b in zip(leaves, shuffled, strict=True)]
    while len(pairs) > 1:
        joined = [nodes.add("Sub", a, b) for a, b in zip(pairs[::2], pairs[1::2], strict=False)]
        pairs = joined + pairs[2 * len(joined) :]
    return nodes


def layered(size: int) -> Nodes:
    nodes, rng, lanes = Nodes(), random.Random(size), ["x"]
    while len(lanes) < math.isqrt(size):
        lanes.append(nodes.add("Gather", nodes.add("Add", lanes[-1], "step"), "rotation", axis=1))
    while len(nodes) < size - 1:
        lane = len(nodes) % len(lanes)
        earlier = rng.choice(nodes).output[0]
        lanes[lane] = nodes.add("Mean", lanes[lane], earlier)
    nodes.add("Concat", *lanes, axis=1)
    return nodes


FORMS = {form.__name__: form for form in (chain, wide, layered)}


def write(form: str, size: int, folder: Path) -> None:
    nodes = FORMS[form](size)
    inputs = [cases.declare("x", ["batch", WIDTH])]
    outputs = [cases.declare(nodes[-1].output[0], ["batch", None])]
    model = cases.make_model(nodes, inputs, outputs, WEIGHTS)
    # Multiples of 1/256 keep long sums exact in any order.
    feeds = [{"x": np.round(cases.noise(batch, WIDTH) * 256) / 256} for batch in (2, 5)]
    cases.write_model(folder, model)
    cases.write_data_sets(folder, feeds, cases.reference_outputs(model, feeds))
