"""Counts the work that a model asks for, whichever runtime does it.

Only matrix products and convolutions count, at two operations for each multiplication and addition.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import onnx
from onnx import helper

Shape = Sequence[int]

# The multiplications behind one element of the output, from the shapes of the first two inputs.
DEPTH: dict[str, Callable[[onnx.NodeProto, Shape, Shape], int]] = {
    "Conv": lambda node, image, weight: prod(weight[1:]),
    "Gemm": lambda node, a, b: a[0 if is_set(node, "transA") else 1],
    "MatMul": lambda node, a, b: a[-1],
}


class Work(NamedTuple):
    flops: int
    # Of the weights that are multiplied. A run reads each in full, unlike an embedding table.
    weight_bytes: int


def is_set(node: onnx.NodeProto, flag: str) -> bool:
    return any(attribute.name == flag and attribute.i for attribute in node.attribute)


def products(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in model.graph.node if node.op_type in DEPTH]


def expose_shapes(model: onnx.ModelProto) -> dict[str, str]:
    """Adds an output for each shape that `count` needs. Returns their names, by tensor.

    Shape inference loses track where a model computes shapes, so a run has to tell them.
    """
    tensors = (name for node in products(model) for name in (*node.input[:2], node.output[0]))
    outputs = {name: f"shape of {name}" for name in tensors}
    for name, output in outputs.items():
        model.graph.node.append(helper.make_node("Shape", [name], [output]))
        model.graph.output.append(
            helper.make_tensor_value_info(output, onnx.TensorProto.INT64, [None])
        )
    return outputs


def count(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> Work:
    flops = 0
    for node in products(model):
        depth = DEPTH[node.op_type](node, shapes[node.input[0]], shapes[node.input[1]])
        flops += 2 * depth * prod(shapes[node.output[0]])
    factors = {name for node in products(model) for name in node.input[:2]}
    weight_bytes = sum(
        prod(weight.dims) * helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize
        for weight in model.graph.initializer
        if weight.name in factors
    )
    return Work(flops, weight_bytes)
