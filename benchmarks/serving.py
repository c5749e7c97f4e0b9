"""Times tenon-serve beside direct calls, watches its memory, and updates docs/ray.md."""

import argparse
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import tenon
from benchmarks import results
from benchmarks.compare import format_row, processor, ratio_with_range, take_turns
from onnxruntime_test.serving import harness, load
from onnxruntime_test.serving.harness import MIB, MINILM

TURN_SECONDS = 3
LOAD_SECONDS = 60


def per_second(call: Callable[[], object], clients: int) -> float:
    start = time.perf_counter()

    def client(_: int) -> int:
        calls = 0
        while time.perf_counter() - start < TURN_SECONDS:
            call()
            calls += 1
        return calls

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients))) / (time.perf_counter() - start)


def speed_rows(threads: int, rounds: int) -> Iterator[str]:
    options = tenon.SessionOptions()
    options.intra_op_num_threads = threads
    feed = harness.tokens(8, 128)
    direct = partial(tenon.InferenceSession(MINILM, options).run, None, feed)
    with harness.Server(MINILM, *load.FLAGS, "--threads", threads) as server:

        def served() -> object:
            return server.infer(harness.message(feed)).array(load.OUTPUT)

        server.wait_for()
        if (served() != direct()[0]).any():
            raise SystemExit("the served result is not the direct one")
        ways = [partial(per_second, direct, 1), *(partial(per_second, served, n) for n in (1, 2))]
        alone, *others = take_turns(ways, lambda way: way(), rounds)
    for clients, rates in enumerate(others, 1):
        cells = [threads, clients, f"{median(alone):.2f}", f"{median(rates):.2f}"]
        yield format_row([*map(str, cells), ratio_with_range(rates, alone)])


def load_lines() -> Iterator[str]:
    with harness.head() as cluster:
        for _ in range(2):
            harness.add_worker(cluster, 512 * MIB)
        flags = [*load.FLAGS, "--address", cluster.address, "--replicas", 2, "--queue", 4]
        with harness.Server(MINILM, *flags) as server, harness.Peaks(harness.REPLICA) as peaks:
            counts = load.mixed(server.wait_for(2), LOAD_SECONDS)
            sizes = [server.declared_bytes, max(peaks.heap.values()), max(peaks.whole.values())]
    statuses = sorted({status for _, status in counts})
    yield from results.header(["Request", *map(str, statuses)])
    for kind in "good", "too large", "malformed":
        yield format_row([kind.capitalize(), *(f"{counts[kind, each]:,}" for each in statuses)])
    yield ""
    yield from results.header(["Declared, MiB", "Peak of a replica", "With the object store"])
    yield format_row([f"{size / MIB:.0f}" for size in sizes])


def speed_lines(threads: list[int], rounds: int) -> Iterator[str]:
    yield from [f"{processor()}; Ray {version('ray')}.", ""]
    yield from results.header(
        ["Threads", "Clients", "Direct, per second", "Served", "Served ÷ direct (range)"]
    )
    for count in threads:
        yield from speed_rows(count, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[1] / "docs/ray.md")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["speed", "load"])
    args = parser.parse_args()
    sections = {"speed": speed_lines(args.threads, args.rounds), "load": load_lines()}
    for section, lines in sections.items():
        if args.only in (None, section):
            results.print_and_publish(args.page, section, lines)


if __name__ == "__main__":
    main()
