"""The Open Inference Protocol's messages, written here as literals."""

import json
import struct

import numpy as np
import pytest

import tenon
from onnxruntime_test.python import graphs
from tenon._serve_protocol import Codec

PAIR = graphs.model("""
    pair (uint8[rows, 2] a, bool[3] b) => (uint8[rows, 2] c, bool[3] d) {
      c = Identity(a)
      d = Not(b)
    }""")
A = {"name": "a", "datatype": "UINT8", "shape": [2, 2], "data": [1, 2, 3, 4]}
B = {"name": "b", "datatype": "BOOL", "shape": [3], "data": [True, False, True]}


def codec(model=PAIR):
    return Codec("pair", tenon.InferenceSession(model))


def binary(tensor, size):
    return tensor | {"data": None, "parameters": {"binary_data_size": size}}


def decode(request, tail=None, model=PAIR):
    text = json.dumps(request).encode()
    return codec(model).decode(text + (tail or b""), None if tail is None else str(len(text)))


def test_metadata():
    assert codec().metadata == {
        "name": "pair",
        "platform": "onnx_onnxv1",
        "inputs": [
            {"name": "a", "datatype": "UINT8", "shape": [-1, 2]},
            {"name": "b", "datatype": "BOOL", "shape": [3]},
        ],
        "outputs": [
            {"name": "c", "datatype": "UINT8", "shape": [-1, 2]},
            {"name": "d", "datatype": "BOOL", "shape": [3]},
        ],
    }


@pytest.mark.parametrize("model", [graphs.APPEND, graphs.OPTIONAL, graphs.identity("bfloat16")])
def test_a_model_whose_values_cannot_travel_is_refused(model):
    with pytest.raises(tenon.Unsupported, match="which the protocol cannot carry"):
        codec(model)


@pytest.mark.parametrize(
    ("a", "b", "tail"),
    [
        (A, B, None),
        (A | {"data": [[1, 2], [3, 4]], "parameters": {"other": 1}}, B, None),
        (binary(A, 4), B, b"\1\2\3\4"),
        (binary(A, 4), binary(B, 3), b"\1\2\3\4\1\0\7"),
    ],
)
def test_each_form_of_data_gives_the_same_feed(a, b, tail):
    feed = decode({"inputs": [a, b]}, tail).feed
    np.testing.assert_array_equal(feed["a"], np.array([[1, 2], [3, 4]], np.uint8), strict=True)
    assert feed["b"].dtype == bool and feed["b"].tobytes() == b"\1\0\1"


@pytest.mark.parametrize(
    ("element", "datatype", "code", "value"),
    [
        ("float16", "FP16", "e", 0.5),
        ("float", "FP32", "f", -1.5),
        ("double", "FP64", "d", 0.1),
        ("int8", "INT8", "b", -128),
        ("int16", "INT16", "h", -300),
        ("int32", "INT32", "i", -70000),
        ("int64", "INT64", "q", 1 - 2**63),
        ("uint16", "UINT16", "H", 65535),
        ("uint32", "UINT32", "I", 2**32 - 1),
        ("uint64", "UINT64", "Q", 2**64 - 1),
    ],
)
def test_a_scalar_keeps_its_value_both_ways(element, datatype, code, value):
    model, packed = graphs.identity(element), struct.pack("<" + code, value)
    x = {"name": "x", "datatype": datatype, "shape": []}
    request = decode({"inputs": [binary(x, len(packed))]}, packed, model)
    body, _ = codec(model).encode(request, [request.feed["x"]])
    assert json.loads(body)["outputs"] == [x | {"name": "y", "data": [value]}]

    as_bytes = {"parameters": {"binary_data_output": True}}
    request = decode({"inputs": [x | {"data": [value]}], **as_bytes}, model=model)
    body, length = codec(model).encode(request, [request.feed["x"]])
    assert body[length:] == packed


def test_outputs_come_in_the_order_and_the_form_asked():
    outputs = [{"name": "d"}, {"name": "c", "parameters": {"binary_data": False}}]
    parameters = {"binary_data_output": True}
    request = decode({"id": "7", "inputs": [A, B], "outputs": outputs, "parameters": parameters})
    body, length = codec().encode(request, [request.feed["b"], request.feed["a"][:0]])
    assert body[length:] == b"\1\0\1"
    assert json.loads(body[:length]) == {
        "model_name": "pair",
        "id": "7",
        "outputs": [
            {"name": "d", "datatype": "BOOL", "shape": [3], "parameters": {"binary_data_size": 3}},
            {"name": "c", "datatype": "UINT8", "shape": [0, 2], "data": []},
        ],
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": None}, r"inputs\[0\].name is missing"),
        ({"name": "A"}, "no input \"A\"; did you mean 'a'"),
        ({"name": "\ud800"}, r'no input "\\ud800"'),
        ({"datatype": "FP32"}, 'must be UINT8, not "FP32"'),
        ({"shape": 4}, r"inputs\[0\].shape must be an array"),
        ({"shape": [-1, 2]}, "whole numbers from 0 up"),
        ({"shape": [2.0, 2]}, "whole numbers from 0 up"),
        ({"shape": [1] * 13}, "at most 12"),
        ({"shape": [0, 2**70], "data": []}, "too large"),
        ({"data": [1, 2, 3]}, r"has 3 elements, but its shape \[2, 2\] takes 4"),
        ({"data": [[1], [2, 3, 4]]}, "rows of equal length"),
        ({"data": json.loads("[" * 100 + "]" * 100)}, "must be numbers"),
        ({"data": [1, 2, 3, "4"]}, "must be numbers"),
        ({"data": [1, 2, 3, None]}, "must be numbers"),
        ({"data": [1, 2, 3, 256]}, "cannot hold 256"),
        ({"data": [1, 2, 3, 0.5]}, "cannot hold 0.5"),
        ({"data": None}, "either data or a binary_data_size"),
        ({"parameters": {"binary_data_size": 4}}, "either data or a binary_data_size"),
        ({"parameters": {"binary_data_size": "4"}}, "binary_data_size must be a whole number"),
        ({"parameters": {"shared_memory_region": "r"}}, "extension that this server lacks"),
        (binary(A, -4), "binary_data_size of -4, but .* takes 4 bytes"),
        (binary(A, 4), "the body has only 0 left"),
    ],
)
def test_a_bad_input_is_refused_with_the_cause(change, cause):
    with pytest.raises(tenon.InvalidArgument, match=cause):
        decode({"inputs": [A | change, B]})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": [A]}, 'input "b" is missing'),
        ({"inputs": [A, B, A]}, 'input "a" is listed twice'),
        ({"inputs": [A, 3]}, r"inputs\[1\] must be an object"),
        ({"inputs": {"a": A}}, "inputs must be an array"),
        ({"id": 7}, "id must be a string"),
        ({"outputs": [{"name": "e"}]}, 'no output "e"; choose from c, d'),
        ({"outputs": [{"name": "c"}] * 2}, 'output "c" is listed twice'),
        ({"outputs": [{"name": "c", "parameters": {"classification": 1}}]}, "extension"),
    ],
)
def test_a_bad_request_is_refused_with_the_cause(change, cause):
    with pytest.raises(tenon.InvalidArgument, match=cause):
        decode({"inputs": [A, B]} | change)


@pytest.mark.parametrize(
    ("body", "length", "cause"),
    [
        (b"", None, "not JSON"),
        (b'{"inputs": \xff}', None, "not JSON"),
        (b"[" * 100_000, None, "nested too deeply"),
        (b"[]", None, "the request must be an object"),
        (b"{}", "3", "from 0 to the body's 2 bytes"),
        (b"{}", "-1", "from 0 to the body's 2 bytes"),
    ],
    ids=range(6),
)
def test_a_bad_body_is_refused_with_the_cause(body, length, cause):
    with pytest.raises(tenon.InvalidArgument, match=cause):
        codec().decode(body, length)


def test_bytes_that_are_left_over_are_refused():
    with pytest.raises(tenon.InvalidArgument, match="the last 2 bytes"):
        decode({"inputs": [binary(A, 4), B]}, bytes(6))
