"""Plans, limits and statistics."""

import pickle
import threading

import numpy as np
import onnx
import pytest

import tenon
from onnxruntime_test.python import graphs
from onnxruntime_test.stress import cases

# A row of 256 takes 2,048 bytes of arena and 4 of output.
WIDE = graphs.model("""
    wide (float[batch, seq] x) => (float[batch, 1] y) <int64[1] last = {1}> {
      [first] a = Neg(x)
      [second] b = Exp(x)
      c = Mul(a, b)
      y = ReduceSum(c, last)
    }""")
FILL = graphs.model("fill (float[1] x, int64[1] n) => (float[?] y) { [widen] y = Expand(x, n) }")


def open_with(model=WIDE, **settings):
    options = tenon.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    return tenon.InferenceSession(model, options)


def rows(batch):
    return {"x": cases.noise(batch, 256)}


def test_a_plan_from_shapes_arrays_or_dimensions():
    session = open_with(enable_slicing=False)
    plan = session.plan({"x": (4, 256)})
    assert (plan.arena_bytes, plan.lower_bound_bytes, plan.output_bytes) == (8192, 8192, 16)
    assert plan.total_bytes == plan.minimum_bytes == plan.devices["cpu"].total_bytes
    assert (plan.peak_step, [tensor.name for tensor in plan.peak_tensors]) == ("second", ["a", "b"])
    assert "arena_bytes=8192" in repr(plan)
    assert repr(session.plan(rows(4))) == repr(plan)
    assert repr(session.plan(dims={"batch": np.int32(4), "seq": 256})) == repr(plan)
    assert session.largest("batch", plan.total_bytes, dims={"seq": 256}) == 4
    assert session.largest("batch", "1MiB", {"x": [1, 256]}) == (2**20 - plan.weight_bytes) // 2052
    assert session.plan_html(rows(4)).lower().startswith("<!doctype html>")


def test_a_feed_that_decides_a_shape_is_given_as_an_array():
    session = open_with(FILL)
    (unplanned,) = session.plan().unplanned
    assert "widen" in unplanned.step and '"n"' in unplanned.reason
    plan = session.plan({"n": np.array([500])})
    assert (plan.complete, plan.output_bytes) == (True, 2000)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": ["batch", 3]}, 'each size in the shape of "x" must be a whole number'),
        ({"x": [-1, 3]}, "not -1"),
        ({"z": [1, 3]}, '"z"'),
        ({"z": np.zeros(1)}, '"z"'),
        ([1, 3], "must be a dict"),
        ({}, 'a size for "batch"'),
    ],
)
def test_a_plan_names_what_is_wrong(inputs, message):
    with pytest.raises(tenon.InvalidArgument, match=message):
        open_with().plan(inputs)


def test_a_refusal_can_be_caught_and_retried_smaller():
    session = open_with(memory_limit="20 KiB", enable_slicing=False)
    with pytest.raises(tenon.MemoryLimitError, match="largest batch that fits is 9") as caught:
        session.run(None, rows(100))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.needed_bytes, error.largest_batch) == (205_200, 9)
    session.run(None, rows(error.largest_batch))
    assert session.memory_stats().peak.total_bytes <= 20 * 1024


def test_a_request_past_the_limit_runs_in_slices():
    session = open_with(memory_limit="20 KiB")
    np.testing.assert_array_equal(session.run(None, rows(100)), open_with().run(None, rows(100)))
    assert session.memory_stats().peak.total_bytes <= 20 * 1024
    for batch in (1, 9, 10, 31, 32):  # No smaller request is refused.
        session.run(None, rows(batch))
    # In the end, one row of arena is left beside the outputs.
    assert open_with().largest("batch", "1MiB", {"x": [1, 256]}) == (2**20 - 64 - 2048) // 4


@pytest.mark.parametrize("limit", [None, 0, 2**40, 8e9, "1.5 gb", np.int64(2**33)])
def test_limits_as_people_give_them(limit):
    assert open_with(memory_limit=limit).run(None, rows(2))[0].shape == (2, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [("memory_limit", "lots"), ("memory_limit", -1), ("admission_timeout", float("nan"))],
)
def test_a_bad_setting_is_refused_when_it_is_set(name, value):
    with pytest.raises(tenon.InvalidArgument, match=str(value)):
        setattr(tenon.SessionOptions(), name, value)


def test_sessions_on_one_file_share_weights_and_a_budget(tmp_path):
    onnx.save(cases.dense_layers(), path := tmp_path / "model.onnx")
    budget = tenon.MemoryBudget("1MiB")
    sessions = [open_with(path, memory_budget=budget) for _ in range(3)]
    weights = sessions[0].memory_stats().current.weight_bytes
    assert (budget.limit, budget.used) == (2**20, weights)
    sessions[1].run(None, {"features": cases.noise(50, 8)})
    assert budget.used > weights
    sessions[1].trim()
    assert budget.used == weights


def test_a_request_that_waits_too_long_times_out():
    budget = tenon.MemoryBudget(1000)
    endless = graphs.model("""
        g (float[200] x, int64 trips) => (float[200] y, float end) <float start = {0}> {
          y = Neg(x)
          end = Loop(trips, "", start) <body = b (int64 i, bool go, float a) => (bool on, float c) {
            on = Identity(go)
            c = Neg(a)
          }>
        }""")
    holder = open_with(endless, memory_budget=budget)
    waiter = open_with(graphs.RELU, memory_budget=budget, admission_timeout=0.02)
    stop = tenon.RunOptions()

    def hold():
        with pytest.raises(tenon.Cancelled):
            holder.run(None, {"x": cases.noise(200), "trips": np.array(2**60)}, stop)

    (thread := threading.Thread(target=hold)).start()
    try:
        while thread.is_alive() and holder.memory_stats().current.output_bytes < 800:
            pass
        with pytest.raises(tenon.TimedOut, match="waited 20 ms"):
            waiter.run(None, {"x": cases.noise(30, 3)})
    finally:
        stop.terminate = True
        thread.join()
    waiter.run(None, {"x": cases.noise(30, 3)})


@pytest.mark.parametrize("rows", [3, 4099])
def test_a_tied_table_is_resident_once(rows):
    table = cases.noise(rows, 50)
    session = tenon.InferenceSession(cases.tied_table(table).SerializeToString())
    if table.nbytes > 4096:
        assert session.memory_stats().current.weight_bytes < 1.05 * table.nbytes
    feed = {"ids": np.array([2, -1, 0]), "hidden": cases.noise(3, 50)}
    (embedded,) = session.run(None, feed | {"embed": np.array(True)})
    (logits,) = session.run(None, feed | {"embed": np.array(False)})
    np.testing.assert_array_equal(embedded, table[feed["ids"]])
    np.testing.assert_allclose(logits, feed["hidden"] @ table.T, atol=1e-5)
