"""Attention with a cache and beams, written as plain ONNX and run as one step that copies nothing.

The graph gathers the past by `beam_idx`, joins it with the new keys and values, broadcasts 2 KV
heads to 8 query heads, and attends without a mask. Run it with build/env/bin/python.
"""

import argparse
import json
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx.parser

import tenon

HEADS, KV_HEADS, HEAD_SIZE = 8, 2, 32
TYPES = {"fp32": ("float", np.float32), "bf16": ("bfloat16", ml_dtypes.bfloat16)}
# Where each layout has the axes of [B,H,L,S].
LAYOUTS = {"BHLS": [0, 1, 2, 3], "LBHS": [1, 2, 0, 3]}


def arrange(layout: str, **sizes: object) -> list[object]:
    return [sizes[axis] for axis in layout]


def build(layout: str, element: str) -> bytes:
    def tensor(heads: int, length: str, batch: str = "batch") -> str:
        shape = arrange(layout, B=batch, H=heads, L=length, S=HEAD_SIZE)
        return f"{element}[{', '.join(map(str, shape))}]"

    def heads_of(x: str) -> str:
        return f"""
          {x}_beams = Gather<axis = {layout.index("B")}>(past_{x}, beam_idx)
          present_{x} = Concat<axis = {layout.index("L")}>({x}_beams, {x})
          {x}_bhls = Transpose<perm = {LAYOUTS[layout]}>(present_{x})
          {x}_grouped = Unsqueeze({x}_bhls, two)
          {x}_repeated = Expand({x}_grouped, group)
          {x}_batch = Shape<end = 1>({x}_bhls)
          {x}_shape = Concat<axis = 0>({x}_batch, rest)
          {x}_heads = Reshape({x}_repeated, {x}_shape)"""

    new, past = tensor(KV_HEADS, "new"), tensor(KV_HEADS, "past", "past_batch")
    present = tensor(KV_HEADS, "total")
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        attention ({tensor(HEADS, "new")} q, {new} k, {new} v, {past} past_k, {past} past_v,
                   int32[batch] beam_idx)
            => ({element}[batch, {HEADS}, new, {HEAD_SIZE}] y,
                {present} present_k, {present} present_v)
            <int64[1] two = {{2}}, int64[5] group = {{1, 1, {HEADS // KV_HEADS}, 1, 1}},
             int64[3] rest = {{{HEADS}, -1, {HEAD_SIZE}}}, float factor = {{{HEAD_SIZE**-0.5}}}> {{
          {heads_of("k")}
          {heads_of("v")}
          q_bhls = Transpose<perm = {LAYOUTS[layout]}>(q)
          k_columns = Transpose<perm = [0, 1, 3, 2]>(k_heads)
          products = MatMul(q_bhls, k_columns)
          scale = CastLike(factor, products)
          scores = Mul(products, scale)
          weights = Softmax(scores)
          y = MatMul(weights, v_heads)
        }}""").SerializeToString()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=1024, help="of the first past")
    parser.add_argument("--layout", type=str.upper, choices=LAYOUTS, default="LBHS")
    parser.add_argument("--type", type=str.lower, choices=TYPES, default="fp32")
    parser.add_argument("--steps", type=int, default=5)
    args = parser.parse_args()
    if args.length < 0 or args.steps < 1:
        parser.error("the length must be at least 0, and the steps at least 1")
    element, dtype = TYPES[args.type]
    random, batch = np.random.default_rng(0), 4

    def noise(heads: int, length: int) -> np.ndarray:
        shape = np.array(arrange(args.layout, B=batch, H=heads, L=length, S=HEAD_SIZE))
        return random.standard_normal(shape).astype(dtype)

    with tempfile.TemporaryDirectory() as folder:
        options = tenon.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/trace"
        session = tenon.InferenceSession(build(args.layout, element), options)
        state = session.create_state(capacity=args.length + args.steps)
        state.load({name: noise(KV_HEADS, args.length) for name in state.inputs})
        for _ in range(args.steps):
            feeds = {"q": noise(HEADS, 1), "k": noise(KV_HEADS, 1), "v": noise(KV_HEADS, 1)}
            feeds["beam_idx"] = random.integers(batch, size=batch, dtype=np.int32)
            session.run(["y"], feeds, state=state)
        events = json.loads(Path(session.end_profiling()).read_text())

    for event in events:
        if event["cat"] == "Node":
            print(f"{event['args']['op_name']:24} {event['dur']:8} µs")
    print(f"The state holds {state.length} positions in {state.nbytes / 1024:.0f} KiB.")


if __name__ == "__main__":
    main()
