"""How arrays get in and out, where Tenon promises more than ONNX Runtime does."""

import tracemalloc
import weakref
from collections import UserDict

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenon
from onnxruntime_test.python import graphs

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def echo(element, feed):
    return tenon.InferenceSession(graphs.identity(element)).run(None, {"x": feed})[0]


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("x", [X.astype(">f4"), X.astype(">f4").T, misaligned(X), memoryview(X)])
def test_any_byte_order_or_alignment(x):
    assert_array_equal(echo("float", x), np.asarray(x, np.float32), strict=True)


@pytest.mark.parametrize(
    ("element", "feed", "expected"),
    [
        ("float", 2, np.array(2, np.float32)),
        ("float", np.float32(2), np.array(2, np.float32)),
        ("float", [[1, 2.5], (True, 4)], np.array([[1, 2.5], [1, 4]], np.float32)),
        ("int32", [np.arange(2), np.arange(2)], np.array([[0, 1], [0, 1]], np.int32)),
        ("int64", [[], []], np.zeros((2, 0), np.int64)),
        ("int64", [2.0, 2**53 + 1], np.array([2, 2**53 + 1])),
        ("int64", np.ones(1, np.longlong), np.ones(1, np.int64)),
        ("uint64", [1, 2**64 - 1], np.array([1, 2**64 - 1], np.uint64)),
        ("uint64", [True], np.array([1], np.uint64)),
        ("bool", [0, 1], np.array([False, True])),
        ("bfloat16", [1.5], np.array([1.5], ml_dtypes.bfloat16)),
        ("bfloat16", X.astype(ml_dtypes.bfloat16).T, X.astype(ml_dtypes.bfloat16).T),
    ],
)
def test_feeds_take_the_type_of_their_input(element, feed, expected):
    assert_array_equal(echo(element, feed), expected, strict=True)


def test_only_a_strided_feed_is_copied():
    session = tenon.InferenceSession(graphs.identity("float"))

    def peak_bytes(x):
        tracemalloc.start()
        session.run(None, {"x": x})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    x = np.zeros((512, 512), np.float32)
    x.flags.writeable = False
    assert peak_bytes(x) < 4096
    assert peak_bytes(x.T) >= x.nbytes


def test_any_mapping_of_feeds_and_a_repeated_output():
    results = tenon.InferenceSession(graphs.RELU).run(("y", "y"), UserDict(x=X))
    assert_array_equal(results, [X, X])


def test_an_output_does_not_keep_its_feed():
    x = X.copy()
    alive = weakref.ref(x)
    y = echo("float", x)
    del x
    assert alive() is None
    assert_array_equal(y, X)


def test_an_empty_sequence():
    (longer,) = tenon.InferenceSession(graphs.APPEND).run(None, {"list": [], "item": X})
    assert_array_equal(longer, [X])


def test_a_binding_keeps_what_is_bound_and_no_more():
    session = tenon.InferenceSession(graphs.RELU)
    x, y = X.copy(), np.zeros_like(X)
    alive = weakref.ref(x), weakref.ref(y)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", tenon.OrtValue.from_dlpack(y))
    del x, y
    session.run_with_iobinding(binding)
    (copy,) = binding.copy_outputs_to_cpu()
    assert_array_equal(alive[1](), X)

    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    assert [reference() for reference in alive] == [None, None]
    assert_array_equal(copy, X)


@pytest.mark.parametrize("share", [tenon.OrtValue.ortvalue_from_numpy, tenon.OrtValue.from_dlpack])
def test_a_read_only_array_is_never_written(share):
    value = share(np.frombuffer(X.tobytes(), np.float32).reshape(X.shape))
    assert not value.numpy().flags.writeable
    assert not np.from_dlpack(value).flags.writeable
    with pytest.raises(tenon.InvalidArgument, match="read-only"):
        value.update_inplace(X)
    with pytest.raises(tenon.InvalidArgument, match="read-only"):
        tenon.InferenceSession(graphs.RELU).io_binding().bind_ortvalue_output("y", value)


@pytest.mark.parametrize("x", [X > 2, X.astype(np.int8), X[:0], np.array(1.5)])
def test_dlpack_round_trip(x):
    assert_array_equal(np.from_dlpack(tenon.OrtValue.from_dlpack(x)), x, strict=True)


@pytest.mark.peer
def test_shares_tensors_with_pytorch():
    import torch

    x = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    session = tenon.InferenceSession(graphs.identity("bfloat16"))
    value = tenon.OrtValue.from_dlpack(x)
    (result,) = session.run_with_ort_values(None, {"x": value})
    y = torch.from_dlpack(result)
    assert (value.data_ptr(), result.data_ptr()) == (x.data_ptr(), y.data_ptr())
    assert torch.equal(x, y)
    assert_array_equal(echo("float", torch.from_numpy(X).T), X.T)


def test_plans_without_running():
    model = "g (float[n, n] x) => (float[n, n] y) { t = MatMul(x, x)  y = MatMul(t, t) }"
    plan = tenon.InferenceSession(graphs.model(model)).plan({"x": (50_000, 50_000)})
    assert (plan.weight_bytes, plan.output_bytes, plan.complete) == (0, 10**10, True)
    assert plan.arena_bytes >= 10**10
    assert "output_bytes=10000000000" in repr(plan)
