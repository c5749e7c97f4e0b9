"""tenon-serve on MiniLM, with the Ray that it starts for itself."""

import ipaddress
import json
import os
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from tritonclient import http as triton

import tenon
from onnxruntime_test.serving import harness, load
from onnxruntime_test.serving.harness import MINILM, REPLICA, Message, message, tokens, until

BODY_LIMIT = 2**20


@pytest.fixture(scope="module")
def server():
    flags = ["--threads", 1, "--queue", 3, "--body-limit", BODY_LIMIT]
    with harness.Server(MINILM, *load.FLAGS, *flags) as server:
        yield server.wait_for()


@pytest.fixture(scope="module")
def session():
    options = tenon.SessionOptions()
    options.intra_op_num_threads = 1
    return tenon.InferenceSession(MINILM, options)


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


def test_tritonclient_reads_health_and_metadata(client, session):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("model")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata() == {
        "name": "tenon",
        "version": tenon.__version__,
        "extensions": ["binary_tensor_data"],
    }

    def described(values):
        datatypes = {"tensor(int64)": "INT64", "tensor(float)": "FP32"}
        return [
            {
                "name": each.name,
                "datatype": datatypes[each.type],
                "shape": [size if isinstance(size, int) else -1 for size in each.shape],
            }
            for each in values
        ]

    metadata = client.get_model_metadata("model")
    assert metadata["inputs"] == described(session.get_inputs())
    assert metadata["outputs"] == described(session.get_outputs())


@pytest.mark.parametrize("binary_input", [True, False])
@pytest.mark.parametrize("binary_output", [True, False])
@pytest.mark.parametrize("shape", [(8, 128), (1, 5)])
def test_tritonclient_gets_a_local_runs_bits(shape, binary_input, binary_output, client, session):
    feed = tokens(*shape)
    outputs = [triton.InferRequestedOutput(load.OUTPUT, binary_output)]
    inputs = harness.triton_inputs(feed, binary_input)
    result = client.infer("model", inputs, outputs=outputs, request_id="mine")
    assert result.get_response()["id"] == "mine"
    assert ("data" not in result.get_output(load.OUTPUT)) == binary_output
    (expected,) = session.run(None, feed)
    np.testing.assert_array_equal(result.as_numpy(load.OUTPUT), expected, strict=True)


def test_a_request_that_fits_only_in_thinner_slices_is_answered(server, session):
    feed = tokens(12, 128)
    plan = session.plan(feed)
    assert plan.minimum_bytes <= session.plan(dims=load.DIMS).total_bytes < plan.total_bytes
    result = server.infer(message(feed)).array(load.OUTPUT)
    np.testing.assert_allclose(result, session.run(None, feed)[0], rtol=0, atol=1e-5)


def test_a_request_that_can_never_fit_gets_413_with_its_bytes(server, session):
    reply = server.infer(message(tokens(32, 128)))
    assert reply.status == 413
    assert reply.json()["needed_bytes"] == session.plan(tokens(32, 128)).minimum_bytes
    assert reply.json()["limit_bytes"] == session.plan(dims=load.DIMS).total_bytes


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_gets_413(chunked, server):
    body = bytes(BODY_LIMIT + 1)
    reply = server.infer(Message(iter([body]) if chunked else body))
    assert (reply.status, reply.json()["limit_bytes"]) == (413, BODY_LIMIT)
    assert server.infer(Message(body[1:])).status == 400


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (Message(b"{"), "not JSON"),
        (Message(b"{}", {"Content-Encoding": "gzip"}), "gzip"),
        (Message(json.dumps({"inputs": [{"name": "\ud800"}]})), "no input"),
        (message(tokens(1, 4) | {"input_ids": np.ones(4, np.int64)}), "input_ids"),
        (message(tokens(1, 4) | {"input_ids": np.full((1, 4), 10**6)}), "1000000"),
        (message(tokens(1, 513)), "513"),
    ],
)
def test_a_malformed_request_gets_400_with_the_cause(sent, cause, server):
    reply = server.infer(sent)
    assert reply.status == 400
    assert cause in reply.json()["error"] and "Traceback" not in reply.json()["error"]


@pytest.mark.parametrize(
    ("path", "status"),
    [("/v2/models/other", 404), ("/v1", 404), ("/v2/models/model/infer", 405)],
)
def test_other_paths_get_the_protocols_error(path, status, server):
    reply = server.ask(path)
    assert (reply.status, list(reply.json())) == (status, ["error"])


def test_a_full_queue_gets_503_and_health_is_still_answered(server):
    (replica,) = harness.processes(REPLICA)
    sent = message(tokens(1, 8))
    with ThreadPoolExecutor(12) as pool:
        os.kill(replica, signal.SIGSTOP)
        try:
            replies = [pool.submit(server.infer, sent) for _ in range(12)]
            until(lambda: sum(reply.done() for reply in replies) >= 12 - (3 + 2))
            assert server.ask("/v2/health/ready").status == 200
        finally:
            os.kill(replica, signal.SIGCONT)
    statuses = Counter(reply.result().status for reply in replies)
    assert statuses.keys() == {200, 503} and statuses[200] >= 3


@pytest.mark.parametrize("silent", [False, True])
def test_abandoned_requests_give_their_places_back(silent, server):
    host, port = server.address.split(":")
    sent = message(tokens(1, 8))
    sockets = [socket.create_connection((host, int(port))) for _ in range(3 + 2)]
    for each in sockets:
        each.sendall(b"POST /v2/models/model/infer HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
    until(lambda: server.infer(sent).status == 503)
    for each in sockets:
        with each:
            if silent:
                each.settimeout(120)
                assert each.recv(4096).startswith(b"HTTP/1.1 408")
    assert until(lambda: server.infer(sent).status == 200)


def test_every_port_is_on_loopback(server):
    listening = [each for each in psutil.net_connections() if each.status == "LISTEN"]
    assert int(server.address.split(":")[1]) in [each.laddr.port for each in listening]
    for each in listening:
        address = ipaddress.ip_address(each.laddr.ip)
        owner = psutil.Process(each.pid).cmdline()
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, owner


def test_a_killed_replica_comes_back(server):
    (replica,) = harness.processes(REPLICA)
    os.kill(replica, signal.SIGKILL)
    statuses = set()
    until(lambda: statuses.add(server.infer(message(tokens(1, 8))).status) or 200 in statuses)
    assert statuses <= {200, 503}
    assert harness.processes(REPLICA) != [replica]


def test_a_stop_finishes_what_has_begun_and_leaves_no_process(server):
    """It must be the last."""
    until(lambda: server.ask("/v2/health/ready").status == 200)
    (replica,) = map(psutil.Process, harness.processes(REPLICA))
    before = replica.cpu_times().user
    with ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(server.infer, message(tokens(8, 128))) for _ in range(3)]
        until(lambda: replica.cpu_times().user > before + 0.1)
        assert server.stop() == 0
    assert [reply.result().status for reply in replies] == [200] * 3
    until(lambda: not harness.processes(".*(ray::|raylet|gcs_server)"))
    assert "Traceback" not in server.log()
