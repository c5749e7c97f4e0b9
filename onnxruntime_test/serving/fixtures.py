"""What the tests share that needs no Ray: small models, and the command."""

import sys
import tomllib
from pathlib import Path

from onnxruntime_test.python import graphs

# A row of 4 bytes gives one of WIDE_ROW_BYTES.
WIDE_ROW_BYTES = 65536
WIDE = graphs.model("""
    wide (float[rows, 1] x) => (float[rows, 16384] y) <int64[2] times = {1, 16384}> {
      y = Tile(x, times)
    }""")

# Its output grows with the number of elements that are not 0, which no plan can know.
SPARSE = graphs.model("""
    sparse (float[rows, 1] x) => (int64[2, ?] y) <int64[2] times = {1, 1024}> {
      tiled = Tile(x, times)
      y = NonZero(tiled)
    }""")

LOOKUP = graphs.model("""
    lookup (int64[rows, n] x) => (float[rows, n] y) <float[3] table = {10, 11, 12}> {
      y = Gather(table, x)
    }""")


def saved(model: bytes, folder: Path) -> Path:
    path = folder / "model.onnx"
    path.write_bytes(model)
    return path


def command(*arguments: object) -> list[str]:
    """tenon-serve, by the entry point that an install would make."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["tenon-serve"].split(":")
    code = f"from {module} import {function}; {function}()"
    return [sys.executable, "-c", code, *map(str, arguments)]
