"""Well-known architectures at their real sizes, with weights made on the spot.

As a program, exports one as a test case whose expected outputs are PyTorch's, on the CPU.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers

from onnxruntime_test.models import export
from onnxruntime_test.stress import cases

PROMPT_LENGTH = 64
# Of the largest expected value, since random weights give outputs of no particular scale.
TOLERANCE = 1e-4

MAKERS: dict[str, Callable[[], torch.nn.Module]] = {
    "minilm": lambda: transformers.BertModel(
        transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        ),
        add_pooling_layer=False,
    ),
    "resnet50": lambda: transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=1000)
    ),
    "vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config()),
    # A small one, with grouped-query attention.
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(
            hidden_size=576,
            num_hidden_layers=8,
            num_attention_heads=9,
            num_key_value_heads=3,
            intermediate_size=1536,
        )
    ),
}
DECODERS = {"gpt2", "llama"}


class Encoder(torch.nn.Module):
    """input_ids, attention_mask, token_type_ids -> last_hidden_state."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        return self.model(input_ids, attention_mask, token_type_ids).last_hidden_state


def make(name: str) -> torch.nn.Module:
    """The same weights in every process. Its arguments are the exported model's inputs."""
    torch.manual_seed(0)
    model = MAKERS[name]()
    # Biases start as zeros and scales as ones, which would hide a kernel that ignores them.
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.05 * torch.randn_like(parameter)
    if name in DECODERS:
        return export.Decoder(model).eval()
    return (Encoder(model) if name == "minilm" else export.Classifier(model)).eval()


def sentences(batch: int, length: int) -> cases.Tensors:
    """Each sentence after the first has more padding."""
    ids = np.random.default_rng(batch).integers(0, 30000, (batch, length))
    mask = np.arange(length) < length - 5 * np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}


def tokens(module: torch.nn.Module, old: int, new: int) -> cases.Tensors:
    shape = export.cache_shape(module.model, 1, old)
    return {
        "input_ids": sentences(1, new)["input_ids"],
        "attention_mask": np.ones((1, old + new), np.int64),
        "position_ids": np.arange(old, old + new)[None],
        **{
            f"past_key_values.{name}": cases.noise(*shape, seed=seed)
            for seed, name in enumerate(export.cache_names(module.model))
        },
    }


def feeds_of(name: str, module: torch.nn.Module) -> list[cases.Tensors]:
    """The first is the request that the benchmark times, or a decoder's prompt."""
    if name in DECODERS:
        return [tokens(module, 0, PROMPT_LENGTH), tokens(module, 37, 1), tokens(module, 5, 3)]
    if name == "minilm":
        return [sentences(1, 128), sentences(3, 37)]
    return [{"pixel_values": cases.noise(batch, 3, 224, 224)} for batch in (1, 3)]


def evaluate(module: torch.nn.Module, feed: cases.Tensors) -> list[np.ndarray]:
    arguments = [torch.from_numpy(array) for array in feed.values()]
    with torch.inference_mode():
        if isinstance(module, export.Decoder):
            return [result.numpy() for result in module(*arguments[:3], arguments[3:])]
        return [module(*arguments).numpy()]


def to_onnx(module: torch.nn.Module) -> torch.onnx.ONNXProgram:
    if isinstance(module, export.Decoder):
        return export.export_decoder(module.model)
    if isinstance(module, export.Classifier):
        return export.export_classifier(module.model)
    example = sentences(2, 9)
    return torch.onnx.export(
        module,
        tuple(map(torch.from_numpy, example.values())),
        input_names=list(example),
        output_names=["last_hidden_state"],
        dynamic_shapes=[{0: "batch", 1: "sequence"} for _ in example],
        opset_version=export.OPSET,
        verbose=False,
    )


def write_case(name: str, folder: Path) -> None:
    module = make(name)
    program = to_onnx(module)
    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / "model.onnx", external_data=False)
    outputs = [output.name for output in program.model.graph.outputs]
    feeds = feeds_of(name, module)
    results = [dict(zip(outputs, evaluate(module, feed), strict=True)) for feed in feeds]
    scale = float(np.abs(results[0][outputs[0]]).max())
    cases.write_data_sets(folder, feeds, results, rtol=0, atol=TOLERANCE * scale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"its name is one of: {', '.join(MAKERS)}")
    folder = parser.parse_args().folder
    if folder.name not in MAKERS:
        parser.error(f"no architecture is called {folder.name!r}")
    write_case(folder.name, folder)


if __name__ == "__main__":
    main()
