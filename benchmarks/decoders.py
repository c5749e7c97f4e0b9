"""A Llama-style decoder with random weights, in the form that the onnxruntime-genai builder exports
for the CPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MICROSOFT = "com.microsoft"
BLOCK_SIZE = 32
EPSILON = 1e-5


@dataclass(frozen=True)
class Architecture:
    """The defaults are SmolLM2-135M's."""

    layers: int = 30
    hidden: int = 576
    heads: int = 9
    kv_heads: int = 3
    ffn: int = 1536
    vocabulary: int = 49152
    positions: int = 8192
    rope_theta: float = 100_000.0

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads


SMOLLM2_135M = Architecture()


def genai_decoder(
    architecture: Architecture = SMOLLM2_135M, *, quantized: bool = True, seed: int = 0
) -> onnx.ModelProto:
    """Takes input_ids, attention_mask and past_key_values.N.key and .value; gives logits and
    present.N.key and .value.

    Its products are MatMulNBits (4 bits, blocks of 32, accuracy level 4) or, unless `quantized`,
    MatMul. One seed gives both the same weights.
    """
    return _Builder(architecture, quantized, seed).model()


def genai_config(architecture: Architecture, **decoder: Any) -> dict[str, Any]:
    """The genai_config.json of a folder in which that decoder is model.onnx. No token ends it."""
    decoder = {
        "filename": "model.onnx",
        "hidden_size": architecture.hidden,
        "head_size": architecture.head_size,
        "num_attention_heads": architecture.heads,
        "num_key_value_heads": architecture.kv_heads,
        "num_hidden_layers": architecture.layers,
        **decoder,
    }
    model: dict[str, Any] = {
        "type": "decoder-pipeline" if "pipeline" in decoder else "llama",
        "vocab_size": architecture.vocabulary,
        "context_length": architecture.positions,
        "pad_token_id": 0,
        "eos_token_id": [],
        "decoder": decoder,
    }
    return {"model": model, "search": {"past_present_share_buffer": True}}


class _Builder:
    def __init__(self, architecture: Architecture, quantized: bool, seed: int) -> None:
        self.sizes = architecture
        self.quantized = quantized
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def model(self) -> onnx.ModelProto:
        sizes = self.sizes
        shared = [*self.lengths(), *self.rotary_tables()]
        table = self.random.standard_normal((sizes.vocabulary, sizes.hidden), np.float32)
        residual = self.node(
            "Gather", "/model/embed_tokens", [self.weight("model.embed_tokens", table), "input_ids"]
        )
        name = "/model/layers.0/input_layernorm"
        inputs = [residual, self.norm_scale(name)]
        x = self.node(
            "SimplifiedLayerNormalization", name, inputs, epsilon=EPSILON, axis=-1, stash_type=1
        )
        for layer in range(sizes.layers):
            prefix = f"/model/layers.{layer}"
            if layer > 0:
                x, residual = self.add_and_norm(f"{prefix}/input_layernorm", residual, x)
            x = self.attention(f"{prefix}/attn", layer, x, shared)
            x, residual = self.add_and_norm(f"{prefix}/post_attention_layernorm", residual, x)
            x = self.mlp(f"{prefix}/mlp", x)
        x, _ = self.add_and_norm("/model/final_norm", residual, x, gives_sum=False)
        self.project("/lm_head", x, sizes.hidden, sizes.vocabulary)
        self.nodes[-1].output[0] = "logits"

        graph = helper.make_graph(self.nodes, "main_graph", *self.interface(), self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def interface(self) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
        sizes = self.sizes
        declare = helper.make_tensor_value_info

        def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            shape: list[str | int] = ["batch_size", sizes.kv_heads, length, sizes.head_size]
            return [
                declare(name, TensorProto.FLOAT, shape)
                for layer in range(sizes.layers)
                for name in _cache_names(prefix, layer)
            ]

        inputs = [
            declare("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
            declare("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
            *caches("past_key_values", "past_sequence_length"),
        ]
        outputs = [
            declare(
                "logits", TensorProto.FLOAT, ["batch_size", "sequence_length", sizes.vocabulary]
            ),
            *caches("present", "total_sequence_length"),
        ]
        return inputs, outputs

    def lengths(self) -> list[str]:
        """GroupQueryAttention's seqlens_k and total_sequence_length."""
        name = "/model/attn_mask_reformat"
        ones = self.weight("constants.ones", np.array([1], np.int64))
        one = self.weight("constants.one", np.array(1, np.int64))
        counts = self.node("ReduceSum", name, ["attention_mask", ones], keepdims=0)
        last = self.node("Sub", name, [counts, ones])
        width = self.node(
            "Gather", name, [self.node("Shape", name, ["attention_mask"]), one], axis=0
        )
        return [
            self.node("Cast", f"{name}/Sub", [last], to=TensorProto.INT32),
            self.node("Cast", f"{name}/Gather", [width], to=TensorProto.INT32),
        ]

    def rotary_tables(self) -> list[str]:
        sizes = self.sizes
        frequencies = sizes.rope_theta ** (-np.arange(0, sizes.head_size, 2) / sizes.head_size)
        angles = np.outer(np.arange(sizes.positions), frequencies)
        return [
            self.weight("cos_cache", np.cos(angles).astype(np.float32)),
            self.weight("sin_cache", np.sin(angles).astype(np.float32)),
        ]

    def attention(self, name: str, layer: int, x: str, shared: list[str]) -> str:
        sizes = self.sizes
        packed_width = (sizes.heads + 2 * sizes.kv_heads) * sizes.head_size
        qkv = self.project(f"{name}/qkv_proj", x, sizes.hidden, packed_width)
        attended = self.node(
            "GroupQueryAttention",
            name,
            [qkv, "", "", *_cache_names("past_key_values", layer), *shared],
            domain=MICROSOFT,
            num_heads=sizes.heads,
            kv_num_heads=sizes.kv_heads,
            scale=sizes.head_size**-0.5,
            local_window_size=-1,
            softcap=0.0,
            do_rotary=1,
            rotary_interleaved=0,
        )
        self.nodes[-1].output.extend(_cache_names("present", layer))
        return self.project(f"{name}/o_proj", attended, sizes.heads * sizes.head_size, sizes.hidden)

    def mlp(self, name: str, x: str) -> str:
        sizes = self.sizes
        gate = self.project(f"{name}/gate_proj", x, sizes.hidden, sizes.ffn)
        up = self.project(f"{name}/up_proj", x, sizes.hidden, sizes.ffn)
        sigmoid = self.node("Sigmoid", f"{name}/act_fn", [gate])
        gated = self.node("Mul", name, [self.node("Mul", f"{name}/act_fn", [gate, sigmoid]), up])
        return self.project(f"{name}/down_proj", gated, sizes.ffn, sizes.hidden)

    def add_and_norm(
        self, name: str, residual: str, x: str, gives_sum: bool = True
    ) -> tuple[str, str]:
        """The norm of the sum, and the sum."""
        inputs = [residual, x, self.norm_scale(name)]
        norm = self.node(
            "SkipSimplifiedLayerNormalization", name, inputs, domain=MICROSOFT, epsilon=EPSILON
        )
        if gives_sum:
            self.nodes[-1].output.extend(["", "", f"{name}/output_3"])
        return norm, f"{name}/output_3"

    def norm_scale(self, name: str) -> str:
        scale = self.random.uniform(0.8, 1.2, self.sizes.hidden).astype(np.float32)
        return self.weight(f"{name}/weight", scale)

    def project(self, name: str, x: str, k: int, n: int) -> str:
        """A product whose outputs vary about as much as its inputs."""
        blocks = -(-k // BLOCK_SIZE)
        # From -7 to 7 around the implied zero point of 8, with a variance of 56/3.
        integers = self.random.integers(1, 16, (n, blocks, BLOCK_SIZE), np.uint8)
        scales = self.random.uniform(0.5, 1.5, (n, blocks)) / np.sqrt(k * 56 / 3)
        scales = scales.astype(np.float32)
        if not self.quantized:
            matrix = ((integers - np.float32(8)) * scales[..., None]).reshape(n, -1)[:, :k].T
            return self.node("MatMul", name, [x, self.weight(f"{name}/weight", matrix)])
        packed = integers[..., 0::2] | integers[..., 1::2] << 4
        inputs = [x, self.weight(f"{name}/qweight", packed), self.weight(f"{name}/scales", scales)]
        return self.node(
            "MatMulNBits",
            name,
            inputs,
            domain=MICROSOFT,
            K=k,
            N=n,
            bits=4,
            block_size=BLOCK_SIZE,
            accuracy_level=4,
        )

    def weight(self, name: str, values: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(values, name))
        return name

    def node(self, op: str, scope: str, inputs: list[str], **attributes: Any) -> str:
        """Returns its first output."""
        name = f"{scope}/{op}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}/output_0"], name, **attributes))
        return f"{name}/output_0"


def _cache_names(prefix: str, layer: int) -> list[str]:
    return [f"{prefix}.{layer}.key", f"{prefix}.{layer}.value"]
