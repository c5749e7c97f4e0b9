"""How replicas join requests, and how Ray Data's actors cut blocks."""

import pickle
import threading

import numpy as np
import pytest

import tenon
from onnxruntime_test.python import graphs
from onnxruntime_test.serving.fixtures import LOOKUP, WIDE, saved
from tenon._ray_predictor import Predictor
from tenon._ray_runner import Runner
from tenon._ray_sizing import SizedModel


def column(start, end):
    return np.arange(start, end, dtype=np.float32)[:, None]


def arrays(*lists):
    return [np.array(each) for each in lists]


class Held:
    """A session that notes the rows of each run, and holds the first until it is let go."""

    def __init__(self, session):
        self.session, self.plan, self.rows = session, session.plan, []
        self.entered, self.go = threading.Event(), threading.Event()

    def run(self, names, feed):
        self.entered.set()
        assert self.go.wait(60)
        self.rows.append(len(feed["x"]))
        return self.session.run(names, feed)


def queued(model, feeds, merge=True):
    """All but the first wait together. Returns the rows of each run, and the futures."""
    session = Held(model.session())
    runner = Runner(session, model.limit, merge)
    futures = [runner.submit(None, {"x": feeds[0]})]
    assert session.entered.wait(60)
    futures += [runner.submit(None, {"x": x}) for x in feeds[1:]]
    session.go.set()
    for future in futures:
        future.exception(60)
    return session.rows, futures


@pytest.fixture
def wide(tmp_path):
    return SizedModel.of(saved(WIDE, tmp_path), {"rows": 5}, None, 1)


@pytest.fixture
def lookup(tmp_path):
    return SizedModel.of(saved(LOOKUP, tmp_path), None, None, 1)


@pytest.mark.parametrize(("merge", "runs"), [(True, [1, 5, 3]), (False, [1, 2, 3, 2, 1])])
def test_waiting_requests_are_joined_up_to_the_limit(merge, runs, wide):
    feeds = [column(0, 1), column(1, 3), column(3, 6), column(6, 8), column(8, 9)]
    rows, futures = queued(wide, feeds, merge)
    assert rows == runs
    for x, future in zip(feeds, futures, strict=True):
        np.testing.assert_array_equal(future.result()[0], np.tile(x, 16384), strict=True)


def test_only_rows_of_one_shape_are_joined(lookup):
    rows, futures = queued(lookup, arrays([[0]], [[1]], [[0, 2]], [[2]]))
    assert rows == [1, 2, 1]
    assert [f.result()[0].tolist() for f in futures] == [[[10]], [[11]], [[10, 12]], [[12]]]


def test_a_bad_request_does_not_fail_those_joined_to_it(lookup):
    _, (_, bad, good) = queued(lookup, arrays([[0]], [[9]], [[1]]))
    assert isinstance(bad.exception(), tenon.InvalidArgument)
    assert good.result()[0].tolist() == [[11]]


def test_a_refusal_travels_with_its_figures(wide):
    _, (future,) = queued(wide, [column(0, 6)])
    error = pickle.loads(pickle.dumps(future.exception()))
    assert isinstance(error, tenon.MemoryLimitError)
    assert error.needed_bytes > error.available_bytes > 0 and error.largest_batch == 5


def test_a_block_is_cut_into_the_most_rows_that_fit(wide):
    batches = list(Predictor(wide, ["y"])({"id": np.arange(12), "x": column(0, 12)}))
    assert [batch["id"].tolist() for batch in batches] == [
        [0, 1, 2, 3, 4],
        [5, 6, 7, 8, 9],
        [10, 11],
    ]
    for batch in batches:
        np.testing.assert_array_equal(batch["y"], np.tile(batch["x"], 16384), strict=True)


def test_rows_of_different_lengths_run_apart(lookup):
    x = np.array(arrays([0], [1], [2, 0], [1]), object)
    batches = Predictor(lookup, ["y"])({"x": x})
    assert [batch["y"].tolist() for batch in batches] == [[[10], [11]], [[12, 10]], [[11]]]


def test_a_batch_that_outgrows_its_plan_is_halved(tmp_path):
    model = graphs.model("""
        g (float[rows, 1] x) => (float[rows, 1] y) <int64[2] times = {1, 4096}> {
          tiled = Tile(x, times)
          places = NonZero(tiled)
          last = ReduceMax<keepdims = 0>(places)
          number = Cast<to = 1>(last)
          y = Min(x, number)
        }""")
    sized = SizedModel.of(saved(model, tmp_path), None, "1MiB", 1)
    assert sized.session().plan({"x": [32, 1]}).total_bytes <= sized.limit
    batches = list(Predictor(sized, ["y"])({"x": column(1, 33)}))
    assert len(batches) > 1
    np.testing.assert_array_equal(np.concatenate([each["y"] for each in batches]), column(1, 33))


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"X": column(0, 2)}, "no column feeds the input \"x\"; did you mean 'X'"),
        ({"x": column(0, 2), "y": column(0, 2)}, "would replace a column"),
        ({"x": np.zeros((2, 1))}, "must be float32, not float64"),
    ],
)
def test_a_block_that_cannot_feed_the_model_is_refused(block, cause, wide):
    with pytest.raises(tenon.InvalidArgument, match=cause):
        list(Predictor(wide, ["y"])(block))


def test_an_output_without_rows_is_refused(tmp_path):
    model = graphs.model("g (float[rows, 1] x) => (int64 y) { y = Size(x) }")
    predictor = Predictor(SizedModel.of(saved(model, tmp_path), None, None, 1), ["y"])
    with pytest.raises(tenon.InvalidArgument, match="a row for each of the 3"):
        list(predictor({"x": column(0, 3)}))
