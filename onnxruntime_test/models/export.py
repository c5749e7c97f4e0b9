"""Exports a PyTorch model to ONNX. Needs requirements/export.txt."""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

OPSET = 18
CLASSIFIERS = {"resnet50": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224"}
DECODERS = {"gpt2": "openai-community/gpt2", "distilgpt2": "distilbert/distilgpt2"}
# These get random weights.
ARCHITECTURES = {
    "smollm2": transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_theta=100000.0,
        tie_word_embeddings=True,
    )
}


class Classifier(torch.nn.Module):
    """pixel_values -> logits."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values).logits


class Decoder(torch.nn.Module):
    """A causal language model whose cache is a flat list: key 0, value 0, key 1..."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        position_ids: torch.Tensor,
        past: list[torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[0::2], past[1::2], strict=True))
        logits = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
        ).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export_classifier(model: torch.nn.Module) -> torch.onnx.ONNXProgram:
    return torch.onnx.export(
        Classifier(model).eval(),
        (torch.zeros(2, 3, 224, 224),),
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        opset_version=OPSET,
        verbose=False,
    )


def cache_names(model: torch.nn.Module) -> list[str]:
    layers = range(model.config.num_hidden_layers)
    return [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]


def cache_shape(model: torch.nn.Module, batch: int, length: int) -> tuple[int, int, int, int]:
    heads = model.config.num_attention_heads
    cached_heads = getattr(model.config, "num_key_value_heads", heads)
    head_size = getattr(model.config, "head_dim", None) or model.config.hidden_size // heads
    return batch, cached_heads, length, head_size


def decoder_example(model: torch.nn.Module) -> tuple[Any, ...]:
    # The exporter bakes in any example size that is 1 or equals another.
    batch, new, old = 2, 3, 5
    return (
        torch.zeros(batch, new, dtype=torch.int64),
        torch.ones(batch, old + new, dtype=torch.int64),
        torch.arange(old, old + new).repeat(batch, 1),
        [
            torch.zeros(cache_shape(model, batch, old), dtype=model.dtype)
            for _ in cache_names(model)
        ],
    )


def decoder_names(model: torch.nn.Module) -> tuple[list[str], list[str]]:
    """Of the inputs, and of the outputs."""
    names = cache_names(model)
    return (
        ["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{n}" for n in names)],
        ["logits", *(f"present.{n}" for n in names)],
    )


TOKEN_AXES = {0: "batch", 1: "sequence"}
MASK_AXES = {0: "batch", 1: "total_sequence"}
PAST_AXES = {0: "batch", 2: "past_sequence"}


def export_decoder(model: torch.nn.Module, opset: int = OPSET) -> torch.onnx.ONNXProgram:
    inputs, outputs = decoder_names(model)
    return torch.onnx.export(
        Decoder(model).eval(),
        decoder_example(model),
        input_names=inputs,
        output_names=outputs,
        dynamic_shapes=(TOKEN_AXES, MASK_AXES, TOKEN_AXES, [PAST_AXES for _ in inputs[3:]]),
        opset_version=opset,
        verbose=False,
    )


def trace_decoder(model: torch.nn.Module, out: Path) -> None:
    """Like export_decoder, by the TorchScript exporter."""
    inputs, outputs = decoder_names(model)
    axes = [TOKEN_AXES, MASK_AXES, TOKEN_AXES, *(PAST_AXES for _ in inputs[3:])]
    torch.onnx.export(
        Decoder(model).eval(),
        decoder_example(model),
        out,
        input_names=inputs,
        output_names=outputs,
        dynamic_axes=dict(zip(inputs, axes, strict=True)),
        opset_version=OPSET,
        dynamo=False,
    )


def export(name: str) -> torch.onnx.ONNXProgram:
    if name in CLASSIFIERS:
        load = transformers.AutoModelForImageClassification.from_pretrained
        return export_classifier(load(CLASSIFIERS[name]))
    if name in ARCHITECTURES:
        torch.manual_seed(0)
        return export_decoder(transformers.AutoModelForCausalLM.from_config(ARCHITECTURES[name]))
    return export_decoder(transformers.AutoModelForCausalLM.from_pretrained(DECODERS[name]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*CLASSIFIERS, *DECODERS, *ARCHITECTURES])
    parser.add_argument("out", type=Path, help="the .onnx file to write")
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    export(args.name).save(args.out, external_data=False)


if __name__ == "__main__":
    main()
