"""Ordinary mistakes, each of which must end in an error that names its cause, at load or at run."""

import io
import itertools
import json
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.helper import make_node

from onnxruntime_test.stress import cases
from onnxruntime_test.stress.cases import declare, dense_layers, noise
from onnxruntime_test.stress.ordinary_files import pack_weights


@dataclass
class Mistake:
    name: str
    model: onnx.ModelProto | bytes
    expect: str  # What the message must hold.
    feed: cases.Tensors = field(default_factory=lambda: {"features": noise(2, 8)})
    files: dict[str, bytes] = field(default_factory=dict)  # Paths relative to the model.

    @property
    def content(self) -> bytes:
        return self.model if isinstance(self.model, bytes) else self.model.SerializeToString()

    def write(self, out: Path) -> Path:
        """Returns the case's folder, within `out`."""
        folder = out / self.name
        cases.write_tensors(folder / "test_data_set_0", "input", self.feed)
        # Without any file, a folder is no data set.
        cases.write_tensors(folder / "test_data_set_0", "output", {"": noise(1)})
        for location, data in {"model.onnx": self.content, **self.files}.items():
            (folder / location).write_bytes(data)
        return folder


def wrong_files() -> Iterator[Mistake]:
    whole = dense_layers().SerializeToString()
    yield Mistake("half_a_download", whole[: len(whole) // 2], "truncated")
    yield Mistake("file_without_content", b"", "the file is empty")

    pointer = (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize {len(whole)}\n"
    )
    yield Mistake("git_placeholder", pointer.encode(), "Git LFS pointer")
    page = b"<!DOCTYPE html>\n<html><head><title>404</title></head><body>Not Found</body></html>\n"
    yield Mistake("server_error_page", page, "web page")

    weights = noise(4).tobytes()
    header = json.dumps({"w": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}}).encode()
    safetensors = struct.pack("<Q", len(header)) + header + weights
    yield Mistake("other_format_hub_weights", safetensors, "safetensors")
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as contents:
        contents.writestr(zipfile.ZipInfo("model/data/0"), weights)
    yield Mistake("other_format_checkpoint", archive.getvalue(), "zip archive")
    gguf = struct.pack("<4sIQQ", b"GGUF", 3, 0, 0).ljust(32, b"\0")
    yield Mistake("other_format_llama", gguf, "GGUF")


def external_data(out: Path) -> Iterator[Mistake]:
    model = dense_layers()
    data = pack_weights(model, "weights.bin")
    yield Mistake("external_data_missing", model, '"weights.bin": No such file')
    yield Mistake(
        "external_data_short",
        model,
        '"weights.bin" is truncated',
        files={"weights.bin": data[:-100]},
    )

    # The file exists and is right, so only a check of its path can refuse these.
    locations = {"parent": "../neighbour.bin", "full_path": str(out.resolve() / "neighbour.bin")}
    for name, location in locations.items():
        model = dense_layers()
        files = {location: pack_weights(model, location)}
        yield Mistake(f"external_data_by_{name}", model, "must not lead outside", files=files)


def broken_graphs() -> Iterator[Mistake]:
    model = dense_layers()
    model.graph.node[1].input[1] = "hidden"
    yield Mistake("nodes_feed_each_other", model, "has a cycle")

    model = dense_layers()
    model.graph.node[3].input[0] = "hiden"
    yield Mistake("value_never_defined", model, '"hiden" is never defined')

    model = dense_layers()
    model.graph.output[0].name = "probabilities"
    yield Mistake("output_never_defined", model, '"probabilities" is never defined')

    model = dense_layers()
    model.graph.node.insert(3, make_node("Tanh", ["biased"], ["hidden"], "fc1_tanh"))
    yield Mistake("value_defined_twice", model, '"hidden" is defined twice')

    model = dense_layers()
    model.graph.node[2].op_type = "FancyActivation"
    yield Mistake("unknown_op", model, "unsupported operator: FancyActivation")

    model = dense_layers()
    model.graph.node[2].domain = "org.example.plugin"
    model.opset_import.add(domain="org.example.plugin", version=1)
    yield Mistake("unknown_domain", model, "unsupported operator: org.example.plugin.Relu")

    model = dense_layers()
    model.opset_import[0].version = 987
    yield Mistake("from_the_future", model, "opset 987 is not supported")

    model = dense_layers()
    model.graph.node[4].attribute[0].CopyFrom(helper.make_attribute("axis", "last"))
    yield Mistake("attribute_of_wrong_type", model, '"axis" has the wrong type')

    model = dense_layers()
    del model.graph.node[1].input[1]
    yield Mistake("node_lacks_operand", model, '"fc1_add" (Add): input 1 is missing')


def broken_tensors() -> Iterator[Mistake]:
    model = dense_layers()
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-40]
    yield Mistake("weight_bytes_too_few", model, '"fc1_weight": size mismatch')

    model = dense_layers()
    model.graph.initializer[0].raw_data *= 2
    yield Mistake("weight_bytes_too_many", model, '"fc1_weight": size mismatch')

    model = dense_layers()
    model.graph.initializer[0].dims[:] = [-8, -48]
    yield Mistake("weight_dims_below_zero", model, "negative dimension")

    model = dense_layers()
    model.graph.initializer[0].dims[:] = [2**57 + 1, 8, 48]  # Wraps round to the true count.
    yield Mistake("weight_dims_wrap_round", model, "over the 256 TiB limit")


def wrong_feeds() -> Iterator[Mistake]:
    feeds = {
        "feed_of_wrong_dtype": (
            {"features": noise(2, 8).astype(np.float64)},
            "must be float, not double",
        ),
        "feed_with_extra_axis": ({"features": noise(1, 2, 8)}, "[batch,8], not [1,2,8]"),
        "feed_of_wrong_width": ({"features": noise(2, 9)}, "[batch,8], not [2,9]"),
        "feed_left_out": ({}, '"features"'),
        "feed_misspelt": ({"featrues": noise(2, 8)}, '"featrues"'),
    }
    for name, (feed, expect) in feeds.items():
        yield Mistake(name, dense_layers(), expect, feed)


def impossible_work() -> Iterator[Mistake]:
    """Each twice: with the bad operand fed at run time, and stored where folding meets it."""
    operations = [
        (
            "lookup_past_table",
            make_node("Gather", ["table", "token_ids"], ["y"], "embed_tokens"),
            [1, 50257],
            '"embed_tokens" (Gather): index 50257 is out of range',
        ),
        (
            "forty_into_sevens",
            make_node("Reshape", ["table", "head_shape"], ["y"], "split_heads"),
            [7, -1],
            '"split_heads" (Reshape): cannot reshape [10,4] to [7,-1]',
        ),
        (
            "one_tebibyte",
            make_node("ConstantOfShape", ["mask_shape"], ["y"], "make_mask"),
            [2**19, 2**19],
            "cannot allocate 1099511627776 bytes",
        ),
    ]
    for name, node, values, expect in operations:
        operand, outputs = {node.input[-1]: np.array(values)}, [declare("y", [None, None])]
        weights = {"table": noise(10, 4)} if "table" in node.input else {}
        inputs = [declare(node.input[-1], [2], np.int64)]
        yield Mistake(
            f"{name}_fed", cases.make_model([node], inputs, outputs, weights), expect, operand
        )
        yield Mistake(
            f"{name}_stored", cases.make_model([node], [], outputs, weights | operand), expect, {}
        )


def nested_branches(depth: int = 200) -> Mistake:
    """Built in place, since protobuf refuses to copy a message this deep."""
    inputs = [declare("x", [2]), declare("flag", [], bool)]
    model = cases.make_model([], inputs, [declare("y0", [2])])
    graph = model.graph
    for level in range(depth):
        other = [make_node("Neg", ["x"], [f"n{level}"])]
        else_branch = helper.make_graph(other, "else", [], [declare(f"n{level}", [2])])
        graph.node.append(make_node("If", ["flag"], [f"y{level}"], else_branch=else_branch))
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "then"
        graph.output.append(declare(f"y{level + 1}", [2]))
    graph.node.append(make_node("Relu", ["x"], [f"y{depth}"]))
    feed = {"x": noise(2), "flag": np.array(True)}
    return Mistake("two_hundred_ifs", model, "nested more than 64 deep", feed)


def mistakes(out: Path) -> list[Mistake]:
    """One holds a full path within `out`, so they must be written there."""
    groups = [wrong_files(), external_data(out), broken_graphs(), broken_tensors(), wrong_feeds()]
    return [*itertools.chain(*groups, impossible_work()), nested_branches()]
