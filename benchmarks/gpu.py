"""Tenon's CUDA provider beside ONNX Runtime's or, where that is not installed, beside PyTorch.

The cases are those of onnxruntime_test.gpu.architectures. Every runtime computes in float with
TF32, takes its inputs from the host and returns its result there. A decoder's cache stays on the
GPU and grows by a token in each step.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onnxruntime_test.gpu import architectures
from onnxruntime_test.stress import cases

RUNS = 200
DECODED_TOKENS = 64
# What TF32 may cost, as a share of the result's size. Each of its products is off by about 3e-4.
TF32_TOLERANCE = 1e-2

# Runs a feed, and returns the first output. A decoder also reads the cache that it is given, or
# without one that of the feed, and returns the new cache.
Step = Callable[[cases.Tensors, Any], tuple[np.ndarray, Any]]


def has_onnxruntime_cuda() -> bool:
    if importlib.util.find_spec("onnxruntime") is None:
        return False
    import onnxruntime

    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def onnxruntime_step(model: Path) -> Step:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"])
    result, *presents = (output.name for output in session.get_outputs())

    def step(feed: cases.Tensors, cache: Any) -> tuple[np.ndarray, Any]:
        binding = session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        for name, value in zip(presents, cache or [], strict=False):
            binding.bind_ortvalue_input(name.replace("present", "past_key_values"), value)
        binding.bind_output(result)
        for name in presents:
            binding.bind_output(name, "cuda")
        session.run_with_iobinding(binding)
        first, *new_cache = binding.get_outputs()
        return first.numpy(), new_cache

    return step


def pytorch_step(module: torch.nn.Module) -> Step:
    def step(feed: cases.Tensors, cache: Any) -> tuple[np.ndarray, Any]:
        return module(*(torch.from_numpy(a).cuda() for a in feed.values())).cpu().numpy(), None

    return step


def pytorch_decoder_step(module: torch.nn.Module) -> Step:
    def step(feed: cases.Tensors, cache: Any) -> tuple[np.ndarray, Any]:
        names = ("input_ids", "attention_mask", "position_ids")
        inputs = {name: torch.from_numpy(feed[name]).cuda() for name in names}
        result = module.model(**inputs, past_key_values=cache, use_cache=True)
        return result.logits.cpu().numpy(), result.past_key_values

    return step


def pytorch_graph_step(module: torch.nn.Module, example: cases.Tensors) -> Step:
    """Replays a CUDA graph, which takes Python out of the time. The module must be warm."""
    inputs = [torch.from_numpy(array).cuda() for array in example.values()]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = module(*inputs)

    def step(feed: cases.Tensors, cache: Any) -> tuple[np.ndarray, Any]:
        for tensor, array in zip(inputs, feed.values(), strict=True):
            tensor.copy_(torch.from_numpy(array))
        graph.replay()
        return output.cpu().numpy(), None

    return step


def request_ms(step: Step, feed: cases.Tensors) -> float:
    times = []
    for _ in range(2 * RUNS):
        start = time.perf_counter()
        step(feed, None)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[RUNS:])


def token_ms(step: Step, prompt: cases.Tensors) -> float:
    """Decodes greedily twice, and times the second pass."""
    times = []
    for _ in range(2):
        logits, cache = step(prompt, None)
        token = logits[0, -1].argmax()
        for position in architectures.PROMPT_LENGTH + np.arange(DECODED_TOKENS):
            start = time.perf_counter()
            feed = {
                "input_ids": np.array([[token]]),
                "attention_mask": np.ones((1, position + 1), np.int64),
                "position_ids": np.array([[position]]),
            }
            logits, cache = step(feed, cache)
            token = logits[0, -1].argmax()
            times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[DECODED_TOKENS:])


def decoding_error(module: torch.nn.Module, prompt: cases.Tensors, report: Any) -> float:
    """How far the logits of Tenon's tokens are from PyTorch's, and from being PyTorch's best."""
    chosen = np.array(report["tokens"])
    ids = np.concatenate([prompt["input_ids"][0], chosen[:-1]])
    logits = module.model(torch.from_numpy(ids[None])).logits[0, -len(chosen) :].numpy()
    expected = logits[np.arange(len(chosen)), chosen]
    errors = np.maximum(np.abs(report["logits"] - expected), logits.max(1) - expected)
    return float(errors.max() / np.abs(logits).max())


def measure(probe: Path, case: Path) -> bool:
    """Prints a case's figures, and returns whether its results and allocations were right."""
    decodes = case.name in architectures.DECODERS
    command = [str(probe), str(case), str(RUNS), str(DECODED_TOKENS if decodes else 0)]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    module = architectures.make(case.name)
    feed = architectures.feeds_of(case.name, module)[0]
    error = decoding_error(module, feed, report) if decodes else report["error"]

    timer = token_ms if decodes else request_ms
    if has_onnxruntime_cuda():
        peers = {"ONNX Runtime": timer(onnxruntime_step(case / "model.onnx"), feed)}
    else:
        step = (pytorch_decoder_step if decodes else pytorch_step)(module.cuda())
        peers = {"PyTorch": timer(step, feed)}
        if not decodes:
            peers["PyTorch in a CUDA graph"] = timer(pytorch_graph_step(module, feed), feed)

    print(f"{case.name}: {report['ms']:.3f} ms a {'token' if decodes else 'request'}")
    for peer, ms in peers.items():
        print(f"  {peer}: {ms:.3f} ms; Tenon is {ms / report['ms']:.2f} times as fast")
    print(f"  relative error with TF32: {error:.1e}")
    print(f"  steps: {report['steps']}; on the CPU: {report['cpu_steps'] or 'none'}")
    print(f"  allocations: {report['cold_allocations']} cold, {report['warm_allocations']} warm")
    print(f"  pages taken in a warm pass: {report['warm_pages']}")
    sizes = (f"{name} {size / 2**20:.1f}" for name, size in report["bytes"].items())
    print(f"  MiB: {', '.join(sizes)}", flush=True)
    return error <= TF32_TOLERANCE and report["warm_allocations"] == 0 < report["cold_allocations"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe", type=Path, help="the program gpu_probe")
    parser.add_argument("cases", type=Path, nargs="+")
    args = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    with torch.inference_mode():
        failed = [case.name for case in args.cases if not measure(args.probe, case)]
    if failed:
        sys.exit(f"wrong results, or allocations in a warm run: {', '.join(failed)}")


if __name__ == "__main__":
    main()
