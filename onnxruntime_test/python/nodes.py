"""Models of one node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tenon

Arrays = Sequence[np.ndarray | None]


def noise(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def texts(*elements: Any) -> np.ndarray:
    return np.array(elements, object)


def map_model(operator: str, key: str, element: str, **attributes: Any) -> onnx.ModelProto:
    """An operator of ai.onnx.ml, from the map x to y."""
    model = Node(f"ai.onnx.ml.{operator}", [], **attributes).model
    model.graph.node[0].input.append("x")
    model.graph.node[0].output[0] = model.graph.output[0].name = "y"
    number = onnx.TensorProto.DataType.Value
    values = helper.make_tensor_type_proto(number(element.upper()), None)
    model.graph.input.add(name="x", type=helper.make_map_type_proto(number(key.upper()), values))
    return model


class Node:
    """An input that is None is omitted. Those from number `fed` on are constants."""

    def __init__(
        self,
        operator: str,
        inputs: Arrays,
        outputs: int = 1,
        *,
        fed: int | None = None,
        version: int = 22,
        domain_version: int = 1,
        **attributes: Any,
    ) -> None:
        domain, _, name = operator.rpartition(".")
        names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
        given = {
            each: array for each, array in zip(names, inputs, strict=True) if array is not None
        }
        self.feeds = {each: given[each] for each in names[:fed] if each}
        results = [f"y{i}" for i in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(name, names, results, domain=domain, **attributes)],
            "node",
            [
                helper.make_tensor_value_info(
                    each, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for each, array in self.feeds.items()
            ],
            [helper.make_empty_tensor_value_info(each) for each in results],
            [
                numpy_helper.from_array(given[each], each)
                for each in given
                if each not in self.feeds
            ],
        )
        opsets = [
            helper.make_opsetid(*each) for each in {domain: domain_version, "": version}.items()
        ]
        self.model: onnx.ModelProto = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def session(self) -> tenon.InferenceSession:
        options = tenon.SessionOptions()
        options.add_session_config_entry("tenon.verify_plans", "1")
        return tenon.InferenceSession(self.model.SerializeToString(), options)

    def run(self) -> list[Any]:
        return self.session().run(None, self.feeds)
