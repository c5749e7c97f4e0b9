"""The wheel's `tenon` command, which hands over to the program inside the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin/tenon", ["tenon", *sys.argv[1:]])
