"""A mix of good, too large and malformed requests for tenon-serve on MiniLM."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import tenon
from onnxruntime_test.serving.harness import MINILM, Message, Server, message, tokens

DIMS = {"batch": 8, "seq": 128}
FLAGS = [f"--dim={name}={size}" for name, size in DIMS.items()]
OUTPUT = "last_hidden_state"
CLIENTS = 16


class Case(NamedTuple):
    kind: str
    sent: Message
    expected: np.ndarray | None = None


def _cases() -> list[Case]:
    session = tenon.InferenceSession(MINILM)
    shapes = [(8, 128), (8, 127), (7, 128), (4, 64), (2, 64), (3, 17), (1, 128), (1, 1)]
    feeds = [tokens(*shape, seed) for seed, shape in enumerate(shapes)]
    cases = [Case("good", message(feed), session.run(None, feed)[0]) for feed in feeds]
    cases += [Case("too large", message(tokens(*shape))) for shape in [(32, 128), (512, 512)]]
    good = cases[0].sent
    malformed = [
        Message(b"{"),
        Message(good.body[:-1], good.headers),
        message(tokens(2, 8) | {"attention_mask": np.ones((3, 5), np.int64)}),
        message(tokens(2, 8) | {"input_ids": np.full((2, 8), 10**6)}),  # Only a run finds this.
    ]
    return cases + [Case("malformed", each) for each in malformed]


def mixed(server: Server, seconds: float) -> Counter[tuple[str, int]]:
    """Counts the replies by kind of request and status. Raises if a result is not the local one."""
    cases = _cases()
    end = time.monotonic() + seconds

    def client(seed: int) -> Counter[tuple[str, int]]:
        choose, counts = random.Random(seed).choice, Counter[tuple[str, int]]()
        while time.monotonic() < end:
            reply = server.infer((case := choose(cases)).sent)
            counts[case.kind, reply.status] += 1
            if reply.status == 200:
                np.testing.assert_array_equal(reply.array(OUTPUT), case.expected, strict=True)
            elif reply.status == 503:
                time.sleep(int(reply.headers["Retry-After"]))
        return counts

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(client, range(CLIENTS)), Counter())
