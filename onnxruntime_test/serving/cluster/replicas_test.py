"""Replicas on a head and two workers. One worker is just short of holding two; one holds two."""

import socket
import subprocess
import time
from typing import Any, NamedTuple

import numpy as np
import pytest
from ray import serve

import tenon.ray
from onnxruntime_test.serving import fixtures, harness, load
from onnxruntime_test.serving.harness import MIB, MINILM, REPLICA, message, tokens, until


class Setting(NamedTuple):
    address: str
    deployment: serve.Deployment
    workers: list[Any]


@pytest.fixture(scope="module")
def setting():
    with harness.head() as cluster:
        deployment = tenon.ray.deployment(MINILM, dims=load.DIMS)
        memory = deployment.ray_actor_options["memory"]
        workers = [harness.add_worker(cluster, size) for size in (2 * memory - MIB, 2 * memory)]
        serve.start(proxy_location="Disabled")
        yield Setting(cluster.address, deployment, workers)
        serve.shutdown()


@pytest.fixture(autouse=True)
def no_replica_is_left(setting):
    yield
    for name in serve.status().applications:
        serve.delete(name)
    until(lambda: not harness.processes(REPLICA))


def test_ray_places_as_many_replicas_as_the_memory_holds(setting):
    def states():
        return serve.status().applications["four"].deployments["Tenon"].replica_states

    target = serve.RunTarget(setting.deployment.options(num_replicas=4).bind(), "four", None)
    (handle,) = serve.run_many([target], wait_for_applications_running=False)
    until(lambda: states().get("RUNNING", 0) >= 3)
    time.sleep(3)  # In which a fourth would show itself.
    assert states() == {"RUNNING": 3, "STARTING": 1}
    assert [len(harness.on_node(each, REPLICA)) for each in setting.workers] == [1, 2]

    (expected,) = tenon.InferenceSession(MINILM).run(None, tokens(8, 128))
    np.testing.assert_array_equal(handle.run.remote(None, tokens(8, 128)).result()[0], expected)
    with pytest.raises(tenon.MemoryLimitError) as caught:
        handle.run.remote(None, tokens(32, 128)).result()
    assert caught.value.needed_bytes > caught.value.available_bytes > 0
    largest = caught.value.largest_batch
    assert len(handle.run.remote(None, tokens(largest, 128)).result()[0]) == largest >= 8
    with pytest.raises(tenon.MemoryLimitError):
        handle.run.remote(None, tokens(largest + 1, 128)).result()


def test_a_minute_of_mixed_requests(setting):
    flags = ["--address", setting.address, "--replicas", 2, "--queue", 4]
    with harness.Server(MINILM, *load.FLAGS, *flags) as server, harness.Peaks(REPLICA) as peaks:
        counts = load.mixed(server.wait_for(2), 60)
        declared = server.declared_bytes

    answers = {("good", 200), ("too large", 413), ("malformed", 400), ("good", 503)}
    assert answers <= counts.keys() <= answers | {("too large", 503), ("malformed", 503)}
    assert len(peaks.heap) == 2 and max(peaks.heap.values()) <= declared
    assert not serve.status().applications


def test_large_results_stay_within_the_declared_memory(setting, tmp_path):
    rows = 64 * MIB // fixtures.WIDE_ROW_BYTES
    model = fixtures.saved(fixtures.WIDE, tmp_path)
    deployment = tenon.ray.deployment(model, dims={"rows": rows}, merge=True)
    with harness.Peaks(REPLICA) as peaks:
        handle = serve.run(deployment.bind(), name="wide", route_prefix=None)
        for size in rows, rows // 4, rows - 1:
            feeds = [np.full((size, 1), index, np.float32) for index in range(6)]
            responses = [handle.run.remote(None, {"x": x}) for x in feeds]
            for x in feeds:
                (y,) = responses.pop(0).result()
                assert y.shape == (size, 16384) and (y == x).all()
    (peak,) = peaks.heap.values()
    assert 64 * MIB < peak <= deployment.ray_actor_options["memory"]


def test_a_request_that_outgrows_the_limit_as_it_runs_gets_413(setting, tmp_path):
    model = fixtures.saved(fixtures.SPARSE, tmp_path)
    with harness.Server(model, "--address", setting.address, "--memory-limit", MIB) as server:
        zeros = np.zeros((100, 1), np.float32)
        assert server.wait_for().infer(message({"x": zeros})).array("y").shape == (2, 0)
        reply = server.infer(message({"x": zeros + 1}))
    assert reply.status == 413
    assert reply.json()["needed_bytes"] >= 2 * 100 * 1024 * 8 > reply.json()["limit_bytes"] == MIB


def test_a_server_whose_replica_has_no_room_is_live_but_not_ready(setting):
    with harness.Server(MINILM, "--address", setting.address, "--memory-limit", "4GiB") as server:
        server.said("for 0 of 1 replicas; the others wait")
        assert server.ask("/v2/health/live").status == 200
        assert server.ask("/v2/health/ready").status == 400
        assert server.infer(message(tokens(1, 8))).status == 503


def test_an_address_without_ray_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        arguments = fixtures.command(MINILM, "--port", 0, "--address", address)
        result = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert result.stderr.startswith(f"tenon-serve: cannot reach Ray at {address}")
