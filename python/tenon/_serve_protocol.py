"""The messages of the Open Inference Protocol, with Triton's extension for binary tensors."""

import json
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from tenon import _feeds, _native
from tenon._errors import InvalidArgument, Unsupported, suggest
from tenon._session import InferenceSession
from tenon._value import type_name

JSON_LENGTH = "Inference-Header-Content-Length"

# The protocol's name for each of ONNX's element types that it has, and how elements travel.
_TYPES = {
    "bool": ("BOOL", "?"),
    "float16": ("FP16", "<f2"),
    "float": ("FP32", "<f4"),
    "double": ("FP64", "<f8"),
    **{f"int{8 * size}": (f"INT{8 * size}", f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": (f"UINT{8 * size}", f"<u{size}") for size in (1, 2, 4, 8)},
}
_DTYPES = {datatype: np.dtype(code) for datatype, code in _TYPES.values()}

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    str: "a string",
    list: "an array",
    dict: "an object",
}
_MOST_AXES = 12
_MOST_QUOTED = 200


class _Object:
    """A JSON object. As in other servers, fields and parameters of no use are passed over."""

    def __init__(self, fields: Any, path: str = "") -> None:
        if not isinstance(fields, dict):
            raise InvalidArgument(f"{path.rstrip('.') or 'the request'} must be an object")
        self._fields, self._path = fields, path

    def get(self, name: str, kind: type) -> Any:
        value = self._fields.get(name)
        if value is not None and type(value) is not kind:
            raise InvalidArgument(f"{self._path}{name} must be {_KINDS[kind]}")
        return value

    def require(self, name: str, kind: type) -> Any:
        if (value := self.get(name, kind)) is None:
            raise InvalidArgument(f"{self._path}{name} is missing")
        return value

    def objects(self, name: str) -> Iterator[Self]:
        for index, fields in enumerate(self.get(name, list) or ()):
            yield type(self)(fields, f"{self._path}{name}[{index}].")

    def parameter(self, name: str, kind: type) -> Any:
        fields = self.get("parameters", dict) or {}
        # To pass over these would be to answer another question than was asked.
        for other in "classification", "shared_memory_region":
            if other in fields:
                raise InvalidArgument(f"{other} belongs to an extension that this server lacks")
        return _Object(fields, f"{self._path}parameters.").get(name, kind)


class Request(NamedTuple):
    id: str | None
    feed: dict[str, np.ndarray]
    outputs: dict[str, bool]  # Whether each is wanted as bytes.


def _describe(value: _native.ValueInfo) -> dict[str, Any]:
    if value.sequence or value.optional or value.key or value.element not in _TYPES:
        kind = type_name(
            value.element, sequence=value.sequence, optional=value.optional, key=value.key
        )
        raise Unsupported(f'"{value.name}" is a {kind}, which the protocol cannot carry')
    sizes = [None] if value.shape is None else [dimension.size for dimension in value.shape]
    shape = [-1 if size is None else size for size in sizes]
    return {"name": value.name, "datatype": _TYPES[value.element][0], "shape": shape}


def _parse(text: bytes | bytearray) -> _Object:
    try:
        fields = json.loads(text)
    except ValueError as error:
        raise InvalidArgument(f"the request is not JSON: {error}") from None
    except RecursionError:
        raise InvalidArgument("the request's JSON is nested too deeply") from None
    return _Object(fields)


def _name(tensor: _Object, role: str, known: Collection[str], seen: Collection[str]) -> str:
    name = tensor.require("name", str)
    if name not in known:
        name = name[:_MOST_QUOTED]
        raise InvalidArgument(f"the model has no {role} {json.dumps(name)}; {suggest(name, known)}")
    if name in seen:
        raise InvalidArgument(f'{role} "{name}" is listed twice')
    return name


def _shape(tensor: _Object, name: str) -> list[int]:
    shape = tensor.require("shape", list)
    if len(shape) > _MOST_AXES or not all(type(size) is int and size >= 0 for size in shape):
        raise InvalidArgument(
            f'the shape of input "{name}" must be at most {_MOST_AXES} whole numbers from 0 up'
        )
    # The size of the body bounds the others, unless one is 0.
    if math.prod(filter(None, shape)) >= 2**48:
        raise InvalidArgument(f'the shape of input "{name}" is too large')
    return shape


def _from_json(name: str, shape: list[int], dtype: np.dtype[Any], data: list[Any]) -> np.ndarray:
    # As objects first: among numbers, one long string would make every element as long.
    elements = np.array(data, object).ravel().tolist()
    if not set(map(type, elements)) <= {bool, int, float}:
        raise InvalidArgument(
            f'the data of input "{name}" must be numbers, flat or in rows of equal length'
        )
    if len(elements) != (count := math.prod(shape)):
        raise InvalidArgument(
            f'input "{name}" has {len(elements)} elements, but its shape {shape} takes {count}'
        )
    return _feeds.convert(name, elements, dtype)


def _from_bytes(
    name: str, shape: list[int], dtype: np.dtype[Any], size: int, rest: memoryview
) -> np.ndarray:
    if size != (needed := math.prod(shape) * dtype.itemsize):
        raise InvalidArgument(
            f'input "{name}" has a binary_data_size of {size}, '
            f"but its shape {shape} takes {needed} bytes"
        )
    if size > len(rest):
        raise InvalidArgument(
            f'input "{name}" takes {size} bytes, but the body has only {len(rest)} left'
        )
    if dtype.kind == "b":  # Kernels count on a boolean being 0 or 1.
        return np.frombuffer(rest[:size], np.uint8) != 0
    return np.frombuffer(rest[:size], dtype)


class Codec:
    """Reads the requests for one model, and writes its responses."""

    def __init__(self, name: str, session: InferenceSession) -> None:
        self.name = name
        inputs = [_describe(value) for value in session._inputs()]
        outputs = [_describe(value) for value in session._outputs()]
        self.metadata = {
            "name": name,
            "platform": "onnx_onnxv1",
            "inputs": inputs,
            "outputs": outputs,
        }
        self._inputs = {each["name"]: each["datatype"] for each in inputs}
        self._outputs = {each["name"]: each["datatype"] for each in outputs}

    def decode(self, body: bytes | bytearray, json_length: str | None) -> Request:
        """`json_length` is the header JSON_LENGTH. Raises InvalidArgument with the cause."""
        end = len(body)
        if json_length is not None:
            if not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= end):
                raise InvalidArgument(
                    f"{JSON_LENGTH} must be from 0 to the body's {end} bytes, not {json_length!r}"
                )
            end = int(json_length)
        request = _parse(body[:end])
        feed = self._feed(request, memoryview(body)[end:])

        by_default = bool(request.parameter("binary_data_output", bool))
        outputs: dict[str, bool] = {}
        for output in request.objects("outputs"):
            name = _name(output, "output", self._outputs, outputs)
            binary = output.parameter("binary_data", bool)
            outputs[name] = by_default if binary is None else binary
        outputs = outputs or dict.fromkeys(self._outputs, by_default)
        return Request(request.get("id", str), feed, outputs)

    def _feed(self, request: _Object, rest: memoryview) -> dict[str, np.ndarray]:
        feed: dict[str, np.ndarray] = {}
        for tensor in request.objects("inputs"):
            name = _name(tensor, "input", self._inputs, feed)
            if (datatype := tensor.require("datatype", str)) != self._inputs[name]:
                given = json.dumps(datatype[:_MOST_QUOTED])
                raise InvalidArgument(f'input "{name}" must be {self._inputs[name]}, not {given}')
            shape, dtype = _shape(tensor, name), _DTYPES[datatype]
            size, data = tensor.parameter("binary_data_size", int), tensor.get("data", list)
            if (size is None) == (data is None):
                raise InvalidArgument(f'input "{name}" must have either data or a binary_data_size')
            if size is None:
                flat = _from_json(name, shape, dtype, data)
            else:
                flat, rest = _from_bytes(name, shape, dtype, size, rest), rest[size:]
            feed[name] = flat.reshape(shape)
        if missing := [name for name in self._inputs if name not in feed]:
            raise InvalidArgument(f'input "{missing[0]}" is missing')
        if rest:
            raise InvalidArgument(f"the last {len(rest)} bytes of the body belong to no input")
        return feed

    def encode(self, request: Request, results: list[np.ndarray]) -> tuple[bytes, int | None]:
        """The body, and the length of its JSON if binary tensors follow that."""
        outputs, tails = [], []
        for (name, binary), array in zip(request.outputs.items(), results, strict=True):
            output = {"name": name, "datatype": self._outputs[name], "shape": array.shape}
            if binary:
                outputs.append(output | {"parameters": {"binary_data_size": array.nbytes}})
                tails.append(array.ravel().data)
            else:
                outputs.append(output | {"data": array.ravel().tolist()})
        response: dict[str, Any] = {"model_name": self.name, "outputs": outputs}
        if request.id is not None:
            response["id"] = request.id
        text = json.dumps(response, separators=(",", ":")).encode()
        return b"".join([text, *tails]), len(text) if tails else None
