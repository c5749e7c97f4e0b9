"""Makes language models' folders with the exporters that people use.

Optimum needs requirements/libraries.txt, and genai's builder needs requirements/export.txt.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from onnxruntime_test.models import export, tiny_decoders

GPT2 = export.DECODERS["gpt2"]
PROMPTS = [[5, 17, 40, 3, 88, 61, 9], [70, 2]]
SEARCHES: list[dict[str, Any]] = [
    {"max_length": 40},
    {"max_length": 40, "repetition_penalty": 1.3},
    # Its length penalty counts the prompt, where that of transformers and Tenon does not.
    {"max_length": 24, "num_beams": 4, "length_penalty": 0.0},
]


def write_with_optimum(folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(GPT2, folder / "plain", task="text-generation-with-past", do_validation=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2, attn_implementation="eager")
    (folder / "merged/onnx").mkdir(parents=True, exist_ok=True)
    tiny_decoders.write_merged(model, folder / "merged/onnx/decoder_model_merged.onnx")
    for part in (model.config, transformers.AutoTokenizer.from_pretrained(GPT2)):
        part.save_pretrained(folder / "merged")


def record_genai(folder: Path) -> None:
    """Writes what onnxruntime-genai makes of the folder to its expected.json."""
    genai = importlib.import_module("onnxruntime_genai")
    model = genai.Model(str(folder))

    def start(prompt: list[int], search: dict[str, Any]) -> Any:
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(**search)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(np.array([prompt]))
        return generator

    def finish(generator: Any) -> list[int]:
        while not generator.is_done():
            generator.generate_next_token()
        return list(generator.get_sequence(0).tolist())

    expected = {
        "prompts": PROMPTS,
        "logits": [start(each, SEARCHES[0]).get_logits().ravel().tolist() for each in PROMPTS],
        "searches": [[how, [finish(start(each, how)) for each in PROMPTS]] for how in SEARCHES],
    }
    (folder / "expected.json").write_text(json.dumps(expected))


def write_with_genai(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {"hidden_size": 192, "intermediate_size": 256, "initializer_range": 0.08}
        tiny_decoders.build("llama", "sdpa", **sizes).save_pretrained(scratch)
        # The builder takes the end token from the tokenizer. GPT-2's token 0 is "!".
        transformers.AutoTokenizer.from_pretrained(GPT2, eos_token="!").save_pretrained(scratch)
        for precision in ("fp32", "int4"):
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
            paths = ["-i", scratch, "-c", f"{scratch}/cache", "-o", str(folder / precision)]
            options = ["-p", precision, "--extra_options", "hf_token=false"]
            subprocess.run([*builder, *paths, *options], check=True)
            record_genai(folder / precision)


def main() -> None:
    writers = {"optimum": write_with_optimum, "genai": write_with_genai}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exporter", choices=writers)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    writers[args.exporter](args.folder)


if __name__ == "__main__":
    main()
