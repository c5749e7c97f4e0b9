"""A real cluster and a real tenon-serve, for the tests and the benchmark."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import ray
from ray.cluster_utils import Cluster
from tritonclient import http as triton
from tritonclient.utils import np_to_triton_dtype

from onnxruntime_test.serving import namespace
from onnxruntime_test.serving.fixtures import command

MINILM = Path(os.environ.get("TENON_TRAINED_MODELS", ""), "minilm/model.onnx")
MIB = 2**20
REPLICA = "ray::ServeReplica"
Found = TypeVar("Found")


def _expect_isolation() -> None:
    if obstacle := namespace.obstacle():
        raise RuntimeError(obstacle)


def until(condition: Callable[[], Found], seconds: float = 120) -> Found:
    end = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > end:
            raise TimeoutError(f"waited {seconds} s for {condition}")
        time.sleep(0.1)
    return found


def add_worker(cluster: Cluster, memory: int) -> Any:
    """With CPUs to spare, so that only memory decides what is placed on it."""
    return cluster.add_node(num_cpus=3, memory=memory, object_store_memory=512 * MIB)


@contextlib.contextmanager
def head() -> Iterator[Cluster]:
    """A cluster whose head takes no work, with this process as a driver."""
    _expect_isolation()
    resources = {"num_cpus": 0, "memory": MIB, "object_store_memory": 512 * MIB}
    cluster = Cluster(True, head_node_args={**resources, "include_dashboard": False})
    try:
        ray.init(cluster.address, log_to_driver=False, logging_level="error")
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def processes(title: str) -> list[int]:
    """Those of this namespace whose title matches. Ray names a worker after its actor."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if re.match(title, path.read_text()):
                found.append(int(path.parent.name))
    return found


def parent(pid: int) -> int:
    return int(re.findall(r"PPid:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def on_node(node: Any, title: str) -> list[int]:
    """Those of `processes` that this node has started."""
    raylet = node.all_processes["raylet"][0].process.pid
    return [pid for pid in processes(title) if parent(pid) == raylet]


class Peaks:
    """The most resident bytes of each process with such a title, while this is entered.

    `heap` is sampled every 5 ms, and leaves out the pages of the object store, which Ray counts
    apart from `memory`. `whole` is the kernel's own mark, with those pages.
    """

    def __init__(self, title: str) -> None:
        self.heap: dict[int, int] = {}
        self.whole: dict[int, int] = {}
        self._title, self._done = title, threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.is_set():
            watched = processes(self._title)
            for _ in range(40):
                for pid in watched:
                    with contextlib.suppress(OSError, KeyError):  # It has ended.
                        self._sample(pid)
                time.sleep(0.005)

    def _sample(self, pid: int) -> None:
        status = Path(f"/proc/{pid}/status").read_text()
        size = {name: int(kib) * 1024 for name, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}
        self.heap[pid] = max(self.heap.get(pid, 0), size["VmRSS"] - size["RssShmem"])
        self.whole[pid] = size["VmHWM"]


class Message(NamedTuple):
    body: Any
    headers: Mapping[str, str] = {}


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def array(self, name: str) -> np.ndarray:
        length = int(self.headers["Inference-Header-Content-Length"])
        return triton.InferResult.from_response_body(self.body, header_length=length).as_numpy(name)


def triton_inputs(feed: Mapping[str, np.ndarray], binary: bool = True) -> list[triton.InferInput]:
    return [
        triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(
            x, binary
        )
        for name, x in feed.items()
    ]


def message(feed: Mapping[str, np.ndarray]) -> Message:
    """As tritonclient would send it, with binary tensors both ways."""
    body, length = triton.InferenceServerClient.generate_request_body(triton_inputs(feed))
    return Message(body, {"Inference-Header-Content-Length": str(length)})


def tokens(batch: int, length: int, seed: int = 0) -> dict[str, np.ndarray]:
    """A feed for MiniLM."""
    ids = np.random.default_rng(seed).integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


class Server:
    """tenon-serve on a free port, with the model named "model"."""

    def __init__(self, model: Path, *flags: object) -> None:
        _expect_isolation()
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("w") as log:
            arguments = command(model, "--port", 0, "--name", "model", *flags)
            self.process = subprocess.Popen(arguments, stdout=log, stderr=log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        print(self.log(), file=sys.stderr)
        self._folder.cleanup()

    def stop(self) -> int:
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)

    def log(self) -> str:
        return self._log.read_text()

    def said(self, pattern: str) -> Sequence[str]:
        """Waits for the pattern in the log, and returns its groups."""
        until(lambda: re.search(pattern, self.log()) or self.process.poll() is not None)
        found = re.search(pattern, self.log())
        assert found, self.log()
        return found.groups()

    def wait_for(self, replicas: int = 1) -> Self:
        self.said(f": {replicas} of \\d+ replicas are running")
        return self

    @property
    def address(self) -> str:
        return self.said(r"listening on http://(\S+)\n")[0]

    @property
    def declared_bytes(self) -> int:
        return int(float(self.said(r"declares (\S+) MiB")[0]) * MIB)

    def ask(self, path: str, sent: Message | None = None) -> Reply:
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=120)) as client:
            client.request("POST" if sent else "GET", path, *(sent or ()))
            response = client.getresponse()
            return Reply(response.status, response.headers, response.read())

    def infer(self, sent: Message) -> Reply:
        return self.ask("/v2/models/model/infer", sent)
