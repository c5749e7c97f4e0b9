"""Measures generation beside llama.cpp and onnxruntime-genai, and updates docs/generation.md."""

import argparse
import dataclasses
import importlib
import json
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks import decoders, results
from benchmarks.compare import (
    format_row,
    in_new_process,
    output_of,
    processor,
    ratio_with_range,
    take_turns,
)
from benchmarks.run_peer import Growth
from benchmarks.workloads import ROOT

SIZES = decoders.SMOLLM2_135M
PROMPT, NEW = 2048, 32
BEAMS, BEAM_CONTEXT, BEAM_STEPS = 4, 1024, 48


def ids(count: int) -> list[int]:
    return np.random.default_rng(0).integers(1, SIZES.vocabulary, count).tolist()


def write_folder(folder: Path) -> None:
    onnx.save(decoders.genai_decoder(), folder / "model.onnx")
    config = decoders.genai_config(dataclasses.replace(SIZES, positions=131_072))
    config["model"]["eos_token_id"] = 0
    config["search"]["min_length"] = SIZES.positions
    (folder / "genai_config.json").write_text(json.dumps(config))


def write_gguf(path: Path) -> None:
    """The same architecture in Q4_0 throughout, with one table for the embeddings and the head."""
    gguf = importlib.import_module("gguf")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(SIZES.positions)
    writer.add_embedding_length(SIZES.hidden)
    writer.add_block_count(SIZES.layers)
    writer.add_feed_forward_length(SIZES.ffn)
    writer.add_head_count(SIZES.heads)
    writer.add_head_count_kv(SIZES.kv_heads)
    writer.add_layer_norm_rms_eps(decoders.EPSILON)
    writer.add_vocab_size(SIZES.vocabulary)
    writer.add_tokenizer_model("no_vocab")

    hidden, shared = SIZES.hidden, SIZES.kv_heads * SIZES.head_size
    rows = {"attn_q": hidden, "attn_k": shared, "attn_v": shared, "attn_output": hidden}
    rows |= {"ffn_gate": SIZES.ffn, "ffn_up": SIZES.ffn}
    layer = {name: (count, hidden) for name, count in rows.items()}
    matrices = {"token_embd": (SIZES.vocabulary, hidden)}
    norms = ["output_norm"]
    for i in range(SIZES.layers):
        matrices |= {f"blk.{i}.{name}": shape for name, shape in layer.items()}
        matrices[f"blk.{i}.ffn_down"] = (hidden, SIZES.ffn)
        norms += [f"blk.{i}.attn_norm", f"blk.{i}.ffn_norm"]
    random = np.random.default_rng(0)
    kind = gguf.GGMLQuantizationType.Q4_0
    for name, shape in matrices.items():
        matrix = random.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[1]))
        writer.add_tensor(f"{name}.weight", gguf.quantize(matrix, kind), raw_dtype=kind)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_peak(path: Path, mapped: bool) -> float:
    llama_cpp = importlib.import_module("llama_cpp")
    growth = Growth()
    model = llama_cpp.Llama(
        str(path), n_ctx=PROMPT + NEW, flash_attn=True, use_mmap=mapped, verbose=False
    )
    model.eval(ids(PROMPT))
    for token in ids(NEW - 1):
        model.eval([token])
    return growth.peak()


def tenon_memory(folder: Path, prompt: int, new: int, max_length: int) -> list[float]:
    """The plan and the peak, in MiB."""
    arguments = (ROOT / "build/release/bin/generate", folder, SIZES.vocabulary, prompt, new)
    report = output_of([*map(str, arguments), str(max_length)])
    return [int(count) / 2**20 for count in report.split()]


def memory_lines(folder: Path) -> Iterator[str]:
    write_gguf(gguf := folder / "model.gguf")
    theirs = min(in_new_process(llama_peak, gguf, mapped) for mapped in (True, False))
    yield from results.header(["Request", "Planned MiB", "Peak resident MiB", "llama.cpp", "Ratio"])
    plan, peak = tenon_memory(folder, PROMPT, NEW, PROMPT + NEW)
    figures = [f"{plan:.1f}", f"{peak:.1f}", f"{theirs:.1f}", f"{peak / theirs:.2f}"]
    yield format_row([f"{PROMPT:,} tokens and {NEW} more", *figures])
    for max_length in (16, 131_072):
        figures = [f"{each:.1f}" for each in tenon_memory(folder, 4, 1, max_length)]
        yield format_row([f"4 tokens and 1 more, `max_length` {max_length:,}", *figures, "", ""])


class Beams(NamedTuple):
    step_seconds: float
    whole_seconds: float


def tenon_beams(folder: Path) -> Beams:
    model = importlib.import_module("tenon").LanguageModel(folder)

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        tokens = model.generate(ids(BEAM_CONTEXT), num_beams=BEAMS, max_new_tokens=steps + 1)
        assert len(tokens) == BEAM_CONTEXT + steps + 1
        return time.perf_counter() - start

    whole = seconds(BEAM_STEPS)
    return Beams((whole - seconds(0)) / BEAM_STEPS, whole)


def genai_beams(folder: Path) -> Beams:
    genai = importlib.import_module("onnxruntime_genai")
    model = genai.Model(str(folder))
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(num_beams=BEAMS, max_length=BEAM_CONTEXT + BEAM_STEPS + 1)
    start = time.perf_counter()
    generator = genai.Generator(model, parameters)
    generator.append_tokens(np.array([ids(BEAM_CONTEXT)]))
    generator.generate_next_token()
    first = time.perf_counter()
    for _ in range(BEAM_STEPS):
        generator.generate_next_token()
    end = time.perf_counter()
    return Beams((end - first) / BEAM_STEPS, end - start)


def beam_lines(folder: Path, rounds: int) -> Iterator[str]:
    sides = take_turns([tenon_beams, genai_beams], lambda run: in_new_process(run, folder), rounds)
    title = f"{BEAMS} beams after {BEAM_CONTEXT:,} tokens"
    yield from results.header([title, "ms", "onnxruntime-genai", "Speed ratio (range)"])
    for index, name in enumerate(["One step", f"The prompt and {BEAM_STEPS} steps"]):
        ours, theirs = ([each[index] for each in side] for side in sides)
        times = [f"{1e3 * median(side):.1f}" for side in (ours, theirs)]
        yield format_row([name, *times, ratio_with_range(theirs, ours)])


def all_lines(rounds: int) -> Iterator[str]:
    peers = [f"{name} {version(name)}" for name in ("llama-cpp-python", "onnxruntime-genai")]
    yield f"{processor()}; {'; '.join(peers)}.\n"
    with tempfile.TemporaryDirectory() as name:
        write_folder(folder := Path(name))
        yield from memory_lines(folder)
        yield ""
        yield from beam_lines(folder, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=ROOT / "docs/generation.md")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    results.print_and_publish(args.page, "figures", all_lines(args.rounds))


if __name__ == "__main__":
    main()
