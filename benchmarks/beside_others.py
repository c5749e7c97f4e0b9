"""Runs a command while another program keeps each processor busy."""

import multiprocessing
import os
import subprocess
import sys


def spin(parent: int) -> None:
    while os.getppid() == parent:
        sum(range(100_000))


if __name__ == "__main__":
    for _ in os.sched_getaffinity(0):
        multiprocessing.Process(target=spin, args=[os.getpid()], daemon=True).start()
    sys.exit(subprocess.run(sys.argv[1:]).returncode)
