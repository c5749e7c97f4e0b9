"""Models as people really save them, each of which must load and give the right result.

A case starts as a plain model, which gives the expected outputs, and is then saved in some
equivalent form. The cases named `loose_*` bend the specification in ways found in the wild.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.helper import make_node
from onnx.inliner import inline_local_functions

from onnxruntime_test.stress import cases
from onnxruntime_test.stress.cases import declare, noise


@dataclass
class Case:
    """Takes its expected outputs from `model` as it is on construction."""

    model: onnx.ModelProto
    feeds: Sequence[cases.Tensors]
    results: Sequence[cases.Tensors] = field(init=False)
    files: dict[str, bytes] = field(default_factory=dict)  # Paths relative to the model.
    linked: bool = False  # Store the model and `files` elsewhere, behind symbolic links.
    suffix: str = ""  # Added to the folder name.

    def __post_init__(self) -> None:
        self.results = cases.reference_outputs(self.model, self.feeds)

    @property
    def graph(self) -> onnx.GraphProto:
        return self.model.graph

    def write(self, stem: Path) -> Path:
        """Writes a folder of about that name, and returns the model's path."""
        folder = stem.with_name(stem.name + self.suffix)
        cases.write_model(folder, self.model)
        for location, data in self.files.items():
            (folder / location).parent.mkdir(exist_ok=True)
            (folder / location).write_bytes(data)
        if self.linked:
            (folder.parent / ".blobs").mkdir(exist_ok=True)
            for path in (folder / name for name in ["model.onnx", *self.files]):
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                path.replace(folder.parent / ".blobs" / digest)
                path.symlink_to(f"../.blobs/{digest}")
        return folder / "model.onnx"


CASES: list[Callable[[], Case]] = []


def ordinary(build: Callable[[], Case]) -> Callable[[], Case]:
    CASES.append(build)
    return build


def dense(model: onnx.ModelProto | None = None) -> Case:
    return Case(model or cases.dense_layers(), [{"features": noise(n, 8)} for n in (2, 5, 1)])


def single_input(
    nodes: list[onnx.NodeProto], rank: int, weights: cases.Tensors, opset: int
) -> Case:
    """A model from x [batch, 3, 4] to y, at the IR version that went with `opset`."""
    ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    inputs = [declare("x", ["batch", 3, 4])]
    if ir_version < 4:
        inputs += [declare(name, array.shape, array.dtype) for name, array in weights.items()]
    model = cases.make_model(
        nodes, inputs, [declare("y", [None] * rank)], weights, opset, ir_version
    )
    return Case(model, [{"x": noise(n, 3, 4)} for n in (2, 5, 1)])


def rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for item in [*graph.input, *graph.output, *graph.initializer]:
        item.name = names.get(item.name, item.name)
    for node in graph.node:
        for values in (node.input, node.output):
            values[:] = [names.get(name, name) for name in values]


# Where and how tensors are stored.


def point_to_file(tensor: onnx.TensorProto, location: str, **extent: int) -> bytes:
    """Marks `tensor` as external, with optional `offset` and `length`; returns its bytes."""
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **extent}.items():
        tensor.external_data.add(key=key, value=str(value))
    return data


def pack_weights(model: onnx.ModelProto, location: str, gap: int = 0) -> bytes:
    """Points all weights into one file, each after `gap` spare bytes; returns that file."""
    data = b""
    for tensor in model.graph.initializer:
        data += b"\xff" * gap
        data += point_to_file(tensor, location, offset=len(data), length=len(tensor.raw_data))
    return data


def external(location: str, gap: int = 0) -> Case:
    case = dense()
    case.files[location] = pack_weights(case.model, location, gap)
    return case


@ordinary
def external_one_file() -> Case:
    return external("model.onnx.data")


@ordinary
def external_sub_folder() -> Case:
    return external("weights/part 1.bin")


@ordinary
def external_unaligned_offsets() -> Case:
    return external("model.onnx.data", gap=1)


@ordinary
def external_file_per_tensor() -> Case:
    """With neither offset nor length, which are optional."""
    case = dense()
    case.files = {t.name: point_to_file(t, t.name) for t in case.graph.initializer}
    return case


@ordinary
def external_hub_cache_links() -> Case:
    case = external("model.onnx_data")
    case.linked = True
    return case


@ordinary
def external_constant_and_subgraph() -> Case:
    weight, bias = (numpy_helper.from_array(noise(4, seed=i), f"w{i}") for i in range(2))
    output = [declare("z", None)]
    scaled = helper.make_graph(
        [make_node("Mul", ["s", "w0"], ["z"])], "scaled", [], output, [weight]
    )
    negated = helper.make_graph([make_node("Neg", ["s"], ["z"])], "negated", [], output)
    nodes = [
        make_node("Constant", [], ["bias"], value=bias),
        make_node("Add", ["x", "bias"], ["s"]),
        make_node("If", ["flag"], ["y"], then_branch=scaled, else_branch=negated),
    ]
    inputs = [declare("x", [2, 4]), declare("flag", [], bool)]
    model = cases.make_model(nodes, inputs, [declare("y", [2, 4])])
    case = Case(model, [{"x": noise(2, 4), "flag": np.array(flag)} for flag in (True, False)])
    constant, _, branch = case.graph.node
    inner = helper.get_node_attr_value(branch, "then_branch").initializer[0]
    case.files["bias.bin"] = point_to_file(constant.attribute[0].t, "bias.bin")
    case.files["inner.bin"] = point_to_file(inner, "inner.bin")
    return case


@ordinary
def typed_fields() -> Case:
    dtypes = ["float32", "float64", "float16", "bool", "int8", "int16", "int32", "int64"]
    dtypes += ["uint8", "uint32", "uint64"]
    values: dict[str, list[float]] = {
        "f": [-1.5, 0, 2.25],
        "i": [-100, 0, 7],
        "u": [200, 0, 7],
        "b": [1, 0, 1],
    }
    weights = {dtype: np.array(values[np.dtype(dtype).kind], dtype) for dtype in dtypes}
    nodes = [make_node("Gather", [dtype, "order"], [f"{dtype}_out"]) for dtype in dtypes]
    outputs = [declare(f"{dtype}_out", [3], dtype) for dtype in dtypes]
    model = cases.make_model(nodes, [declare("order", [3], np.int64)], outputs, weights)
    case = Case(model, [{"order": np.array([2, 0, 1])}])
    for tensor in case.graph.initializer:
        tensor.CopyFrom(
            helper.make_tensor(tensor.name, tensor.data_type, [3], weights[tensor.name])
        )
    return case


@ordinary
def sparse_initializers() -> Case:
    """One with flat indices and one with coordinates."""
    model = cases.dense_layers()
    first, _, last = model.graph.initializer
    sparse = []
    for tensor, locate in ((first, np.flatnonzero), (last, np.argwhere)):
        array = np.maximum(numpy_helper.to_array(tensor), 0)
        tensor.raw_data = array.tobytes()
        values = numpy_helper.from_array(array[array != 0], tensor.name)
        indices = numpy_helper.from_array(locate(array))
        sparse.append(helper.make_sparse_tensor(values, indices, array.shape))
    case = dense(model)
    del case.graph.initializer[::2]
    case.graph.sparse_initializer.extend(sparse)
    return case


@ordinary
def initializers_as_inputs_ir3() -> Case:
    model = cases.dense_layers()
    model.ir_version, model.opset_import[0].version = 3, 8
    for tensor in model.graph.initializer:
        model.graph.input.insert(0, declare(tensor.name, tensor.dims))
    return dense(model)


@ordinary
def initializers_overridden() -> Case:
    """Defaults must not be folded away, and must return when no longer overridden."""
    nodes = [
        make_node("Neg", ["bias"], ["negated"]),
        make_node("Add", ["x", "negated"], ["sum"]),
        make_node("Reshape", ["sum", "shape"], ["y"]),
    ]
    inputs = [declare("x", [3, 4]), declare("bias", [4]), declare("shape", [2], np.int64)]
    weights = {"bias": noise(4), "shape": np.array([2, 6])}
    model = cases.make_model(nodes, inputs, [declare("y", [None, None])], weights)
    overrides: list[cases.Tensors] = [
        {},
        {"bias": noise(4, seed=1)},
        {"shape": np.array([12, 1])},
        {},
    ]
    return Case(model, [{"x": noise(3, 4), **override} for override in overrides])


# Versions and domains.


@ordinary
def opset_7() -> Case:
    """Attributes that later became inputs."""
    nodes = [
        make_node("Slice", ["x"], ["a"], starts=[1], ends=[4], axes=[2]),
        make_node("Clip", ["a"], ["b"], min=-0.5, max=0.5),
        make_node("Pad", ["b"], ["c"], pads=[0, 0, 1, 0, 0, 0], value=0.25),
        make_node("ReduceSum", ["c"], ["d"], axes=[1], keepdims=0),
        make_node("Gemm", ["d", "w", "bias"], ["e"], transB=1),
        make_node("Dropout", ["e"], ["y"], ratio=0.3),
    ]
    return single_input(nodes, 2, {"w": noise(5, 4), "bias": noise(5)}, opset=7)


@ordinary
def opset_9() -> Case:
    nodes = [
        make_node("Split", ["x"], ["a", "b"], axis=2, split=[1, 3]),
        make_node("Greater", ["a", "b"], ["mask"]),
        make_node("Where", ["mask", "a", "b"], ["c"]),
        make_node("ReduceMean", ["c"], ["d"], axes=[1]),
        make_node("Squeeze", ["d"], ["e"], axes=[1]),
        make_node("Unsqueeze", ["e"], ["y"], axes=[0]),
    ]
    return single_input(nodes, 3, {}, opset=9)


@ordinary
def opset_11() -> Case:
    """Before opset 13, Softmax spans all axes from `axis` on, and `axis` defaults to 1."""
    nodes = [
        make_node("Clip", ["x", "low"], ["a"]),
        make_node("Flatten", ["a"], ["flat"]),
        make_node("Softmax", ["flat"], ["b"], axis=1),
        make_node("Reshape", ["b", "shape"], ["c"]),
        make_node("Unsqueeze", ["c"], ["y"], axes=[-1]),
    ]
    weights = {"low": np.array(-0.5, np.float32), "shape": np.array([-1, 3, 4])}
    case = single_input(nodes, 4, weights, opset=11)
    del case.graph.node[1:4], case.graph.initializer[1]
    case.graph.node.insert(1, make_node("Softmax", ["a"], ["c"]))  # Equals the three removed.
    return case


@ordinary
def ai_onnx_domain_in_import() -> Case:
    case = dense()
    case.model.opset_import[0].domain = "ai.onnx"
    return case


@ordinary
def ai_onnx_domain_on_nodes() -> Case:
    case = ai_onnx_domain_in_import()
    for node in case.graph.node:
        node.domain = "ai.onnx"
    return case


@ordinary
def unused_opset_imports() -> Case:
    case = dense()
    for domain, version in {"ai.onnx.ml": 3, "com.microsoft": 1, "org.example.tools": 12}.items():
        case.model.opset_import.insert(0, helper.make_opsetid(domain, version))
    return case


@ordinary
def local_functions() -> Case:
    """Nested, called twice, with a forwarded attribute and names that the caller also uses."""
    imports = [helper.make_opsetid("", cases.OPSET), helper.make_opsetid("local", 1)]

    def function(name: str, inner: onnx.NodeProto, last: onnx.NodeProto) -> onnx.FunctionProto:
        inner.attribute.add(name="alpha", ref_attr_name="alpha", type=onnx.AttributeProto.FLOAT)
        return helper.make_function("local", name, ["x"], ["y"], [inner, last], imports, ["alpha"])

    gate = function(
        "Gate", make_node("LeakyRelu", ["x"], ["t"]), make_node("Mul", ["t", "x"], ["y"])
    )
    call = make_node("Gate", ["x"], ["t"], domain="local")
    block = function("Block", call, make_node("Sub", ["x", "t"], ["y"]))
    nodes = [
        make_node("Block", ["x"], ["t"], domain="local", alpha=0.25),
        make_node("Block", ["t"], ["y"], domain="local", alpha=0.75),
    ]
    model = cases.make_model(nodes, [declare("x", ["n", 4])], [declare("y", ["n", 4])])
    model.opset_import.append(imports[1])
    model.functions.extend([gate, block])
    case = Case(inline_local_functions(model), [{"x": noise(n, 4)} for n in (2, 5)])
    case.model = model
    return case


# Declared shapes.


@ordinary
def no_value_info() -> Case:
    return dense()


@ordinary
def dims_unnamed() -> Case:
    case = dense()
    for value in (case.graph.input[0], case.graph.output[0]):
        value.type.tensor_type.shape.dim[0].Clear()
    return case


@ordinary
def loose_dims_minus_one() -> Case:
    case = dense()
    for value in (case.graph.input[0], case.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_value = -1
    return case


@ordinary
def loose_shapes_absent() -> Case:
    case = dense()
    for value in (case.graph.input[0], case.graph.output[0]):
        value.type.tensor_type.ClearField("shape")
    return case


@ordinary
def loose_value_info_stale_batch() -> Case:
    """Exported at batch 1, after which only the input was made dynamic."""
    case = dense()
    case.graph.value_info.extend(declare(name, [1, 48]) for name in ("product", "biased", "hidden"))
    case.graph.output[0].CopyFrom(declare("scores", [1, 4]))
    return case


@ordinary
def loose_value_info_wrong() -> Case:
    """Left over from graph surgery: a wrong width, a wrong rank and a deleted value."""
    case = dense()
    stale: dict[str, list[int | str]] = {
        "product": ["batch", 16],
        "hidden": ["batch", 6, 8],
        "deleted": [3],
    }
    case.graph.value_info.extend(declare(name, dims) for name, dims in stale.items())
    return case


@ordinary
def loose_dim_param_shared() -> Case:
    """Axes that share a name but not a size."""
    nodes = [
        make_node("Tanh", ["source"], ["a"]),
        make_node("ReduceMean", ["a"], ["summary"]),
        make_node("Mul", ["target", "summary"], ["b"]),
        make_node("Sigmoid", ["b"], ["c"]),
        make_node("Concat", ["source", "c"], ["y"], axis=0),
    ]
    inputs = [declare("source", ["m", 4]), declare("target", ["n", 4])]
    model = cases.make_model(nodes, inputs, [declare("y", [None, 4])])
    lengths = [(3, 3), (2, 9), (7, 1)]
    case = Case(model, [{"source": noise(m, 4), "target": noise(n, 4, seed=1)} for m, n in lengths])
    for value in [*case.graph.input, *case.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "sequence"
    return case


# Names and order.


@ordinary
def loose_nodes_unsorted() -> Case:
    case = dense()
    case.graph.node.sort(key=lambda node: node.op_type)
    return case


@ordinary
def node_names_absent() -> Case:
    case = dense()
    for node in case.graph.node:
        node.ClearField("name")
    return case


@ordinary
def loose_node_names_repeated() -> Case:
    case = dense()
    for node in case.graph.node:
        node.name = node.op_type
    return case


@ordinary
def unusual_names() -> Case:
    model = cases.dense_layers()
    names = {
        "features": "entrée 入力:0",
        "hidden": 'a "b"\\c',
        "logits": "7",
        "scores": "/head/выход %s",
    }
    rename(model.graph, names)
    case = Case(model, [{names["features"]: noise(2, 8)}], suffix=" modèle 模型 (1)")
    case.files["poids é 重み.bin"] = pack_weights(model, "poids é 重み.bin")
    return case


# Unusual values.


@ordinary
def empty_optional_names() -> Case:
    nodes = [
        make_node("Clip", ["x", "", "high"], ["a"]),
        make_node("Slice", ["a", "starts", "ends", "", "steps"], ["b"]),
        make_node("Dropout", ["b", "", ""], ["c", "mask"]),
        make_node("LayerNormalization", ["c", "scale", ""], ["d", "mean", "inverse"], epsilon=0.01),
        make_node("Add", ["d", "inverse"], ["y"]),
    ]
    weights = {"high": np.array(0.5, np.float32), "scale": noise(4), "starts": np.array([0, 0])}
    weights |= {"ends": np.array([9, 3]), "steps": np.array([1, 2])}
    case = single_input(nodes, 3, weights, cases.OPSET)
    rename(case.graph, {"mask": "", "mean": ""})  # onnx.reference mishandles empty output names.
    return case


@ordinary
def scalars() -> Case:
    nodes = [
        make_node("Constant", [], ["half"], value_float=0.5),
        make_node("Gather", ["table", "index"], ["entry"]),
        make_node("Mul", ["x", "half"], ["scaled"]),
        make_node("Add", ["scaled", "entry"], ["y"]),
        make_node("Shape", ["y"], ["shape"]),
    ]
    inputs = [declare("x", []), declare("index", [], np.int64)]
    outputs = [declare("y", []), declare("shape", [0], np.int64)]
    model = cases.make_model(nodes, inputs, outputs, {"table": noise(5)})
    return Case(
        model, [{"x": np.array(3, np.float32), "index": np.array(i, np.int64)} for i in (2, -1)]
    )


@ordinary
def zero_size_tensors() -> Case:
    """An empty cache, an empty batch and an empty initializer."""
    nodes = [
        make_node("Concat", ["nothing", "past", "new"], ["present"], axis=0),
        make_node("MatMul", ["present", "w"], ["y"]),
        make_node("ReduceSum", ["past"], ["total"], keepdims=0),
    ]
    inputs = [declare("past", ["m", 4]), declare("new", ["n", 4])]
    outputs = [declare("y", [None, 3]), declare("total", [])]
    model = cases.make_model(nodes, inputs, outputs, {"nothing": noise(0, 4), "w": noise(4, 3)})
    return Case(
        model, [{"past": noise(m, 4), "new": noise(n, 4)} for m, n in [(0, 3), (3, 1), (0, 0)]]
    )


@ordinary
def float16() -> Case:
    """On multiples of 1/4, so the result is the same at any internal precision."""

    def quarters(*shape: int) -> np.ndarray:
        return (np.round(noise(*shape) * 4) / 4).astype(np.float16)

    nodes = [
        make_node("MatMul", ["x", "w"], ["a"]),
        make_node("Add", ["a", "bias"], ["b"]),
        make_node("Relu", ["b"], ["y"]),
    ]
    inputs, outputs = [declare("x", ["n", 8], np.float16)], [declare("y", ["n", 5], np.float16)]
    model = cases.make_model(nodes, inputs, outputs, {"w": quarters(8, 5), "bias": quarters(5)})
    return Case(model, [{"x": quarters(n, 8)} for n in (2, 5)])
