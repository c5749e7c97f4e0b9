"""Exports two-layer decoders with random weights, in each way that an exporter spells them.

The torch exporters need requirements/export.txt, and Optimum needs requirements/libraries.txt.
A file is called ARCHITECTURE-EXPORTER-VARIATION.onnx.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import torch
import transformers

from onnxruntime_test.models import export

SIZES = {
    "vocab_size": 97,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "max_position_embeddings": 64,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "initializer_range": 0.15,  # Enough for attention to be far from uniform.
}
GROUPED = {"intermediate_size": 80, "num_key_value_heads": 2}
ARCHITECTURES = {"gpt2": {}, "llama": GROUPED, "qwen3": GROUPED | {"head_dim": 16}}


def build(architecture: str, attention: str = "sdpa", **sizes: float) -> torch.nn.Module:
    torch.manual_seed(0)
    sizes = {**SIZES, **ARCHITECTURES[architecture], **sizes}
    config = transformers.AutoConfig.for_model(architecture, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    # Scales start as ones and biases as zeros, which would hide one that is dropped or swapped.
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += torch.randn_like(parameter) / 4
    return model.eval()


def write_with_torch(folder: Path) -> None:
    for name in ARCHITECTURES:
        for attention in ("sdpa", "eager"):
            model = build(name, attention)
            export.export_decoder(model).save(folder / f"{name}-dynamo-{attention}.onnx")
            export.trace_decoder(model, folder / f"{name}-torchscript-{attention}.onnx")
    export.export_decoder(build("qwen3"), opset=23).save(folder / "qwen3-dynamo-opset23.onnx")
    half = build("qwen3", "eager").half()
    export.export_decoder(half).save(folder / "qwen3-dynamo-float16.onnx")
    export.trace_decoder(half, folder / "qwen3-torchscript-float16.onnx")


def write_with_optimum(folder: Path) -> None:
    from optimum.exporters.onnx import onnx_export_from_model

    for name in ARCHITECTURES:
        with tempfile.TemporaryDirectory() as scratch:
            onnx_export_from_model(
                build(name), scratch, task="text-generation-with-past", do_validation=False
            )
            shutil.copyfile(Path(scratch, "model.onnx"), folder / f"{name}-optimum-sdpa.onnx")
    write_merged(build("gpt2", "eager"), folder / "gpt2-optimum-merged.onnx")


def write_merged(model: torch.nn.Module, out: Path) -> None:
    """One If over a GPT-2 without a past and one with, as transformers.js publishes decoders."""
    from optimum.exporters.onnx import export as export_with_config
    from optimum.exporters.onnx.model_configs import GPT2OnnxConfig
    from optimum.onnx import merge_decoders

    with tempfile.TemporaryDirectory() as scratch:
        first, later = Path(scratch, "first.onnx"), Path(scratch, "later.onnx")
        for path in (first, later):
            config = GPT2OnnxConfig(
                model.config, "text-generation", use_past=True, use_past_in_inputs=path == later
            )
            export_with_config(model, config, path)
        merge_decoders(first, later, save_path=out)


def main() -> None:
    writers = {"torch": write_with_torch, "optimum": write_with_optimum}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exporters", choices=writers)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    writers[args.exporters](args.folder)


if __name__ == "__main__":
    main()
