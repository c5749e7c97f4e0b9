"""Ray Data jobs on a head and two workers."""

import os
import signal

import numpy as np
import pytest
import ray.data

import tenon.ray
from onnxruntime_test.serving import fixtures, harness, load
from onnxruntime_test.serving.harness import MIB, MINILM, tokens

ACTOR = r"ray::MapWorker\(.*Predictor"
WORKER_BYTES = 1024 * MIB  # It holds one actor, and not two.


@pytest.fixture(scope="module")
def cluster():
    with harness.head() as cluster:
        for _ in range(2):
            harness.add_worker(cluster, WORKER_BYTES)
        yield cluster


@pytest.fixture(autouse=True)
def no_actor_is_left(cluster):
    yield
    harness.until(lambda: not harness.processes(ACTOR))


def declared_bytes():
    return ray.cluster_resources()["memory"] - ray.available_resources()["memory"]


def test_an_actor_with_large_results_stays_within_its_declared_memory(tmp_path):
    rows = 768 * MIB // fixtures.WIDE_ROW_BYTES
    dataset = ray.data.from_numpy(np.arange(rows, dtype=np.float32)[:, None])
    job = tenon.ray.predict(
        dataset.rename_columns({"data": "x"}),
        fixtures.saved(fixtures.WIDE, tmp_path),
        memory_limit="60MiB",
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    seen, declared = [], 0
    with harness.Peaks(ACTOR) as peaks:
        for batch in job.iter_batches(batch_size=None, prefetch_batches=0):
            declared = declared or declared_bytes()
            assert (batch["y"] == batch["x"]).all()
            seen += batch["x"].ravel().tolist()
    assert seen == list(range(rows))
    (peak,) = peaks.heap.values()
    assert 60 * MIB < peak <= declared


def test_rows_of_different_lengths(tmp_path):
    lists = [[0], [1], [2, 0], [1], [2, 2, 1]]
    dataset = ray.data.from_items([{"x": x} for x in lists], override_num_blocks=1)
    job = tenon.ray.predict(dataset, fixtures.saved(fixtures.LOOKUP, tmp_path), memory_limit=MIB)
    assert [list(row["y"]) for row in job.take_all()] == [[10 + i for i in x] for x in lists]


def test_a_wrong_output_is_refused_before_the_job():
    with pytest.raises(tenon.InvalidArgument, match=f"did you mean '{load.OUTPUT}'"):
        tenon.ray.predict(ray.data.range(1), MINILM, outputs=[load.OUTPUT + "s"])


@pytest.mark.parametrize("victim", ["actor", "node"])
def test_a_job_outlives_a_kill_and_gives_every_row_once(victim, cluster):
    rows, blocks = 960, 40
    feed = tokens(rows, 32)
    (expected,) = tenon.InferenceSession(MINILM).run(None, feed)
    dataset = ray.data.range(rows, override_num_blocks=blocks).map_batches(
        lambda batch: batch | {name: x[batch["id"]] for name, x in feed.items()}, batch_size=None
    )
    pool = ray.data.ActorPoolStrategy(size=2)
    job = tenon.ray.predict(dataset, MINILM, dims={"batch": 10, "seq": 32}, compute=pool)

    seen, killed_at = [], None
    for batch in job.iter_batches(batch_size=None, prefetch_batches=0):
        np.testing.assert_array_equal(batch[load.OUTPUT], expected[batch["id"]], strict=True)
        seen += batch["id"].tolist()
        due = killed_at is None and len(seen) >= rows // 8
        if due and (busy := harness.processes(ACTOR + r".*\.submit")):
            killed_at = len(seen)
            (node,) = [n for n in cluster.worker_nodes if busy[0] in harness.on_node(n, ACTOR)]
            if victim == "node":
                cluster.remove_node(node, allow_graceful=False)
            else:
                os.kill(busy[0], signal.SIGKILL)
    assert killed_at is not None
    assert sorted(seen) == list(range(rows))
