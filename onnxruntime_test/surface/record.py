"""Lists the public surface, a line for each thing that a program may depend on.

Run as a program, it adds what is new to the record. It never removes a line.
"""

import ast
import enum
import inspect
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tenon
from onnxruntime_test.python import graphs

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("surface.txt")
PROGRAMS = ROOT / "build/release/bin"
CLANG = ROOT / "build/env/bin/clang++-22"

SCOPES = {"NamespaceDecl", "CXXRecordDecl", "EnumDecl"}
TEMPLATES = {"FunctionTemplateDecl", "VarTemplateDecl"}


def output_of(*command: object, folder: Path = ROOT, stdin: str = "") -> str:
    """Whatever the exit status: some programs fail when asked for help."""
    arguments = list(map(str, command))
    result = subprocess.run(arguments, cwd=folder, input=stdin, capture_output=True, text=True)
    return result.stdout or result.stderr


def declarations(node: dict[str, Any], scope: str) -> Iterator[str]:
    """Fields and enumerators have their places, since programs depend on their order."""
    name = f"{scope}::{node['name']}".removeprefix("::")
    yield from (f"{name} : {base['type']['qualType']}" for base in node.get("bases", ()))
    public = node.get("tagUsed") != "class"
    place = 0
    for member in node.get("inner", ()):
        kind = member["kind"]
        if kind == "AccessSpecDecl":
            public = member["access"] == "public"
        if not public or member.get("isImplicit") or "name" not in member:
            continue
        if kind in TEMPLATES:
            member = next(each for each in member["inner"] if each.get("name") == member["name"])
        if kind in SCOPES:
            yield from declarations(member, name)
        elif kind in ("FieldDecl", "EnumConstantDecl"):
            yield f"{name}::{member['name']} #{place} {member['type']['qualType']}"
            place += 1
        else:
            yield f"{name}::{member['name']} {member.get('type', {}).get('qualType', kind)}"


def cpp() -> Iterator[str]:
    headers = sorted(f"tenon/{path.name}" for path in (ROOT / "include/tenon").iterdir())
    yield from (f"<{header}>" for header in headers)
    compiler = CLANG.with_name("g++")
    dump = output_of(
        *(CLANG, "-std=c++20", "-fsyntax-only", "-Iinclude", f"--gcc-toolchain={CLANG.parents[1]}"),
        f"--target={output_of(compiler, '-dumpmachine').strip()}",
        f"--sysroot={output_of(compiler, '-print-sysroot').strip()}",
        *("-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=tenon", "-xc++", "-"),
        stdin="".join(f"#include <{header}>\n" for header in headers),
    )
    # It is one object after another. The filter also finds unnamed types by their files' paths.
    for node in json.loads("[" + dump.replace("\n}\n{", "\n},\n{") + "]"):
        if node.get("name") == "tenon":
            yield from declarations(node, "")


def members(name: str, thing: Any) -> Iterator[str]:
    yield name
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters.values()
        for place, each in enumerate(parameters):
            by_place = each.kind is each.POSITIONAL_OR_KEYWORD
            yield f"{name}({each.name}{f' #{place}' * by_place})"
    elif isinstance(thing, enum.EnumType):
        yield from (f"{name}.{each}" for each in thing.__members__)
    elif inspect.isclass(thing):
        for owner in (each for each in thing.__mro__ if each.__module__.startswith("tenon")):
            for member, value in vars(owner).items():
                if member == "__init__" or not member.startswith("_"):
                    yield from members(f"{name}.{member}", value)
        if issubclass(thing, Exception):
            yield from (f"{name} : {base.__name__}" for base in thing.__mro__[1:-3])


def python() -> Iterator[str]:
    for name in tenon.__all__:
        yield from members(f"tenon.{name}", getattr(tenon, name))
    # Programs meet these as the fields of a plan or of statistics.
    for name in ("PlannedTensor", "Unplanned", "SlicedRegion"):
        yield from members(name, getattr(tenon._native, name))
    # Importing it would need Ray.
    for node in ast.parse((ROOT / "python/tenon/ray.py").read_text()).body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            for each in [*node.args.args, *node.args.kwonlyargs]:
                yield f"tenon.ray.{node.name}({each.arg})"


def flags() -> Iterator[str]:
    commands: dict[str, list[object]] = {
        **{
            f"tenon {each}": [PROGRAMS / "tenon", each]
            for each in ("run", "plan", "inspect", "pack")
        },
        **{each: [PROGRAMS / each] for each in ("tenon", "onnx_test_runner", "perf_test")},
        "tenon-chat": [sys.executable, "-m", "tenon._chat"],
    }
    for name, command in commands.items():
        for listed in re.findall(r"^ +(-\S.*?)(?:  (?! *-)|$)", output_of(*command, "-h"), re.M):
            yield from (f"{name} {flag}" for flag in re.findall(r"(?<![\w-])--?\w[\w-]*", listed))
    # Its help would need Ray.
    source = (ROOT / "python/tenon/_serve.py").read_text()
    yield from (f"tenon-serve {flag}" for flag in re.findall(r'add\(\s*"(--[\w-]+)', source))


def fields(name: str, value: Any) -> Iterator[str]:
    yield name
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields(f"{name}[]", inner) if isinstance(inner, dict) else ()


def json_outputs() -> Iterator[str]:
    model = graphs.model("""
        g (float[rows, 2] x) => (float[rows, 2] y, int64[2, ?] at)
        <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> {
          product = MatMul(x, w)
          biased = Add(product, b)
          curved = Tanh(biased)
          y = Softmax(curved)
          at = NonZero(biased)
        }""")
    requests = {
        "run": "model.onnx --profile trace",
        "plan": "model.onnx --output y --limit 12MiB --largest rows --threads 1",
        "inspect": "model.onnx",
        "pack": "problem.csv --output solution.csv",
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "model.onnx").write_bytes(model)
        (folder / "problem.csv").write_text("id,lower,upper,size\na,0,1,1\n")
        for name, request in [*requests.items(), ("plan", "model.onnx --dim rows=9")]:
            text = output_of(PROGRAMS / "tenon", name, *request.split(), "--json", folder=folder)
            yield from fields(name, json.loads(text))
        yield from fields("profile", json.loads(next(folder.glob("trace*")).read_text()))


PARTS = {"c++": cpp, "python": python, "flag": flags, "json": json_outputs}


def current(part: str) -> set[str]:
    return {f"{part} {line}" for line in PARTS[part]()}


def recorded(part: str) -> set[str]:
    return {line for line in RECORD.read_text().splitlines() if line.startswith(f"{part} ")}


if __name__ == "__main__":
    lines = set().union(*(current(part) | recorded(part) for part in PARTS))
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))
