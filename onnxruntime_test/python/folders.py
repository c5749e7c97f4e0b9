"""Folders of small language models, and tokens worked out without a decoder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

import tenon
from benchmarks import decoders

TINY = decoders.Architecture(
    layers=4, hidden=32, heads=4, kv_heads=2, ffn=64, vocabulary=101, positions=64
)
EMBEDDED = "/model/embed_tokens/Gather/output_0"
MIDDLE = [
    "/model/layers.1/post_attention_layernorm/output_3",
    "/model/layers.1/mlp/down_proj/MatMul/output_0",
]
NORMED = "/model/final_norm/SkipSimplifiedLayerNormalization/output_0"


def prompt(length: int, seed: int = 0) -> list[int]:
    return np.random.default_rng(seed).integers(0, TINY.vocabulary, length).tolist()


def llama(sizes: decoders.Architecture = TINY) -> onnx.ModelProto:
    return decoders.genai_decoder(sizes, quantized=False)


def write(
    folder: Path,
    graphs: dict[str, onnx.ModelProto],
    sizes: decoders.Architecture = TINY,
    **decoder: Any,
) -> Path:
    """`decoder` has further keys for the decoder in genai_config.json."""
    folder.mkdir(exist_ok=True)
    for name, graph in graphs.items():
        onnx.save(graph, folder / f"{name}.onnx")
    (folder / "genai_config.json").write_text(json.dumps(decoders.genai_config(sizes, **decoder)))
    return folder


def write_tokenizer(folder: Path, *special_tokens: str) -> None:
    """A token is a byte, so most characters take several."""
    import tokenizers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special_tokens))
    tokenizer.enable_truncation(3)
    tokenizer.save(str(folder / "tokenizer.json"))


def stage(name: str, graph: onnx.ModelProto, **keys: Any) -> dict[str, Any]:
    return {
        "filename": f"{name}.onnx",
        "inputs": [each.name for each in graph.graph.input],
        "outputs": [each.name for each in graph.graph.output],
        **keys,
    }


def write_pipeline(
    folder: Path,
    graphs: dict[str, onnx.ModelProto],
    keys: dict[str, dict[str, Any]] | None = None,
    sizes: decoders.Architecture = TINY,
    **decoder: Any,
) -> Path:
    """`keys` has further keys for each stage."""
    stages = {name: stage(name, graphs[name]) | (keys or {}).get(name, {}) for name in graphs}
    return write(folder, graphs, sizes, pipeline=[stages], **decoder)


def cut(model: onnx.ModelProto, starts: Sequence[str], ends: Sequence[str]) -> onnx.ModelProto:
    """The part that computes `ends` from `starts`, and from whichever inputs it needs."""
    graph = model.graph
    needed = set(ends)
    nodes: list[onnx.NodeProto] = []
    for node in reversed(graph.node):
        if (needed - {"", *starts}).intersection(node.output):
            nodes.insert(0, node)
            needed.update(node.input)
    declared = {each.name: each for each in [*graph.input, *graph.output]}

    def declare(name: str) -> onnx.ValueInfoProto:
        shape = ["batch_size", "sequence_length", "hidden"]
        return declared.get(name) or helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [*starts, *(each.name for each in graph.input if each.name in needed)]
    presents = [name for node in nodes for name in node.output if name.startswith("present.")]
    part = helper.make_graph(
        nodes,
        "part",
        [declare(name) for name in inputs],
        [declare(name) for name in [*ends, *presents]],
        [weight for weight in graph.initializer if weight.name in needed],
    )
    return helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)


def split(model: onnx.ModelProto) -> dict[str, onnx.ModelProto]:
    return {
        "embedding": cut(model, [], [EMBEDDED]),
        "lower": cut(model, [EMBEDDED], MIDDLE),
        "upper": cut(model, MIDDLE, [NORMED]),
        "head": cut(model, [NORMED], ["logits"]),
    }


class Reference:
    """Runs the whole sequence for each token, with no cache."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.session = tenon.InferenceSession(model.SerializeToString())

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        feeds = {"input_ids": [list(tokens)], "attention_mask": [[1] * len(tokens)]}
        empty = np.zeros((1, TINY.kv_heads, 0, TINY.head_size), np.float32)
        pasts = {each.name: empty for each in self.session.get_inputs()[2:]}
        return self.session.run(["logits"], {**feeds, **pasts})[0][0, -1]

    def greedy(self, tokens: Sequence[int], length: int) -> list[int]:
        tokens = list(tokens)
        while len(tokens) < length:
            tokens.append(int(self.logits(tokens).argmax()))
        return tokens
