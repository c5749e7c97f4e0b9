"""Checks the layers of the C++ code.

A folder includes only from itself and from lower levels. Only core/graph, and the tests, see
protobuf and ONNX. The public headers show only each other and the standard library.
"""

import argparse
import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/tenon"
LEVELS = [
    [PUBLIC],
    ["core/common"],
    ["core/planner", "core/graph"],
    ["core/ops"],
    ["core/optimizer", "core/framework"],
    ["core/providers/cpu", "core/providers/cuda"],
    ["core/session"],
    ["core/generation"],
    ["tools"],
    ["python"],
    ["benchmarks", "onnxruntime_test"],
]
LEVEL_OF = {folder: level for level, folders in enumerate(LEVELS) for folder in folders}
SOURCE_ROOTS = sorted({folder.split("/")[0] for folder in LEVEL_OF})
SUFFIXES = {".h", ".cc", ".inc", ".cu", ".cuh"}
SEE_PROTOBUF = {"core/graph", "onnxruntime_test"}
PROTOBUF_PREFIXES = ("onnx/", "google/protobuf/")
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"]+)[>"]', re.MULTILINE)
STANDARD_HEADER = re.compile(r"[a-z_]+")


def folder_of(path: str) -> str | None:
    return next((folder for folder in LEVEL_OF if path.startswith(folder + "/")), None)


def read_includes(root: Path) -> dict[str, list[str]]:
    """Maps each source file to what it includes. The project's files are named from `root`."""

    def resolve(source: Path, name: str) -> str:
        for base in (source.parent, root, root / "include"):
            if (base / name).is_file():
                return posixpath.relpath(base / name, root)
        return name

    sources = (path for top in SOURCE_ROOTS for path in sorted((root / top).rglob("*")))
    return {
        source.relative_to(root).as_posix(): [
            resolve(source, name) for name in INCLUDE.findall(source.read_text())
        ]
        for source in sources
        if source.suffix in SUFFIXES
    }


def protobuf_carriers(includes: dict[str, list[str]]) -> set[str]:
    """The protobuf and ONNX headers in use, and every file that leads to one."""
    carriers: set[str] = set()
    found = {n for names in includes.values() for n in names if n.startswith(PROTOBUF_PREFIXES)}
    while found:
        carriers |= found
        found = {source for source, names in includes.items() if carriers & set(names)} - carriers
    return carriers


def violations(root: Path) -> Iterator[str]:
    includes = read_includes(root)
    carriers = protobuf_carriers(includes)
    for source, names in includes.items():
        folder = folder_of(source)
        if folder is None:
            yield f"{source}: its folder has no level; add one to {Path(__file__).name}"
            continue
        for name in names:
            other = folder_of(name)
            if other == folder:
                continue
            if folder == PUBLIC and not STANDARD_HEADER.fullmatch(name):
                yield f"{source}: includes {name}; public headers show only the standard library"
            elif other and LEVEL_OF[other] >= LEVEL_OF[folder]:
                yield f"{source}: includes {name}, but {other} is not below {folder}"
            elif name in carriers and folder not in SEE_PROTOBUF:
                yield f"{source}: includes {name}, but only core/graph may see protobuf and ONNX"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).parents[1])
    if found := list(violations(parser.parse_args().root)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
