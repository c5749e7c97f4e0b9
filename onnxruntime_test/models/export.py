"""Exports a trained PyTorch model to ONNX. Needs requirements/export.txt."""

import argparse
from pathlib import Path

import torch
import transformers

OPSET = 18
CLASSIFIERS = {"resnet50": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224"}
DECODERS = {"gpt2": "openai-community/gpt2"}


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
    return batch, cached_heads, length, model.config.hidden_size // heads


def export_decoder(model: torch.nn.Module) -> torch.onnx.ONNXProgram:
    names = cache_names(model)
    # The exporter bakes in any example size that is 1 or equals another.
    batch, new, old = 2, 3, 5
    example = (
        torch.zeros(batch, new, dtype=torch.int64),
        torch.ones(batch, old + new, dtype=torch.int64),
        torch.arange(old, old + new).repeat(batch, 1),
        [torch.zeros(cache_shape(model, batch, old)) for _ in names],
    )
    tokens = {0: "batch", 1: "sequence"}
    return torch.onnx.export(
        Decoder(model).eval(),
        example,
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{name}" for name in names],
        output_names=["logits"] + [f"present.{name}" for name in names],
        dynamic_shapes=(
            tokens,
            {0: "batch", 1: "total_sequence"},
            tokens,
            [{0: "batch", 2: "past_sequence"} for _ in names],
        ),
        opset_version=OPSET,
        verbose=False,
    )


def export(name: str) -> torch.onnx.ONNXProgram:
    if name in CLASSIFIERS:
        load = transformers.AutoModelForImageClassification.from_pretrained
        return export_classifier(load(CLASSIFIERS[name]))
    return export_decoder(transformers.AutoModelForCausalLM.from_pretrained(DECODERS[name]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*CLASSIFIERS, *DECODERS])
    parser.add_argument("out", type=Path, help="the .onnx file to write")
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    export(args.name).save(args.out, external_data=False)


if __name__ == "__main__":
    main()
