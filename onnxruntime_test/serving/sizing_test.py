"""The limit that a replica or an actor is given."""

import numpy as np
import pytest

import tenon
from onnxruntime_test.python import graphs
from onnxruntime_test.serving.fixtures import SPARSE, WIDE, saved
from tenon._ray_sizing import SizedModel


def test_the_limit_admits_the_largest_shapes_and_no_more(tmp_path):
    session = SizedModel.of(saved(WIDE, tmp_path), {"rows": 40}, None, 2).session()
    assert session.run(None, {"x": np.ones((40, 1), np.float32)})[0].shape == (40, 16384)
    with pytest.raises(tenon.MemoryLimitError):
        session.run(None, {"x": np.ones((41, 1), np.float32)})


def test_a_limit_that_only_thinner_slices_meet_is_accepted(tmp_path):
    summed = graphs.model("""
        g (float[rows, 4096] x) => (float[rows, 1] y) <int64[1] axes = {1}> {
          soft = Softmax(x)
          y = ReduceSum(soft, axes)
        }""")
    path, dims = saved(summed, tmp_path), {"rows": 128}
    plan = SizedModel(str(path), 1).planner().plan(dims=dims)
    assert plan.minimum_bytes < plan.total_bytes
    session = SizedModel.of(path, dims, plan.minimum_bytes, 1).session()
    (y,) = session.run(None, {"x": np.zeros((128, 4096), np.float32)})
    np.testing.assert_array_equal(y, np.ones((128, 1)))
    with pytest.raises(tenon.MemoryLimitError):
        SizedModel.of(path, dims, plan.minimum_bytes - 1, 1)


def test_fixed_shapes_need_no_dims(tmp_path):
    path = saved(graphs.model("g (float[512] x) => (float[512] y) { y = Neg(x) }"), tmp_path)
    planned = tenon.InferenceSession(path).plan({"x": [512]}).total_bytes
    assert SizedModel.of(path, None, None, 1).limit == planned


@pytest.mark.parametrize(
    ("model", "dims", "given", "limit"),
    [
        (WIDE, {"rows": 2}, "3MiB", 3 * 2**20),
        (WIDE, None, 10**6, 10**6),
        (WIDE, None, None, 2**30),
        (SPARSE, {"rows": 2}, "3MiB", 3 * 2**20),
    ],
    ids=range(4),
)
def test_a_given_limit_stands(model, dims, given, limit, tmp_path):
    assert SizedModel.of(saved(model, tmp_path), dims, given, 1).limit == limit


@pytest.mark.parametrize(
    ("dims", "limit", "threads", "error", "cause"),
    [
        ({"rows": 64}, "1MiB", 1, tenon.MemoryLimitError, r"largest request needs 4\.0 MiB"),
        (None, "1KiB", 1, tenon.MemoryLimitError, "smallest request needs"),
        ({"batch": 1}, None, 1, tenon.InvalidArgument, "batch"),
        (None, 0, 1, tenon.InvalidArgument, "Ray must be given a figure"),
        (None, "much", 1, tenon.InvalidArgument, "much"),
        (None, None, 0, tenon.InvalidArgument, "threads must be"),
    ],
)
def test_a_mistake_shows_at_once(dims, limit, threads, error, cause, tmp_path):
    with pytest.raises(error, match=cause):
        SizedModel.of(saved(WIDE, tmp_path), dims, limit, threads)


def test_shapes_cannot_size_a_model_that_depends_on_data(tmp_path):
    with pytest.raises(tenon.Unsupported, match="give a memory limit"):
        SizedModel.of(saved(SPARSE, tmp_path), {"rows": 2}, None, 1)
