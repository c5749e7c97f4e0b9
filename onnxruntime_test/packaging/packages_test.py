"""Installs each kind of package as a user would, outside the checkout. See `make test-packages`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

ROOT = Path(__file__).parents[2]
MINILM = ROOT / "build/testdata/models/minilm"
# Nothing of the project's environment is on the path, and neither is a conda program.
PLAIN = {**os.environ, "PATH": "/usr/bin:/bin", "PYTHONPATH": ""}

NEGATE = """<ir_version: 10, opset_import: ["" : 21]>
negate (float[2] x) => (float[2] y) { y = Neg(x) }"""


def run(*command, cwd=None, **variables):
    result = subprocess.run(command, cwd=cwd, env=PLAIN | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def loads_nothing_from_the_checkout(*command, cwd):
    """Runs the command, and has the loader list each library that it starts."""
    result = run(*command, cwd=cwd, LD_DEBUG="files")
    libraries = re.findall(r"calling init: (\S+)", result.stderr)
    assert any("libtenon-protobuf" in library for library in libraries)
    assert not [library for library in libraries if Path(library).resolve().is_relative_to(ROOT)]
    return result.stdout


def install(requirement, folder):
    run("python3", "-m", "venv", folder / "venv", PATH=os.environ["TENON_USER_PATH"])
    run(folder / "venv/bin/pip", "install", requirement)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "dist").glob("tenon_runtime-*manylinux*.whl")
    return path


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def from_git(tmp_path):
    return install(f"git+{ROOT.as_uri()}", tmp_path)


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx.parser.parse_model(NEGATE), tmp_path / "negate.onnx")
    return tmp_path / "negate.onnx"


def test_the_wheel_is_small(wheel):
    assert wheel.stat().st_size <= 10_000_000


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_the_installed_program_runs_minilm(source, request, tmp_path):
    program = request.getfixturevalue(source) / "tenon"
    data = MINILM / "test_data_set_0"
    arguments = [MINILM / "model.onnx", *data.glob("input_*.pb"), "--save", "out"]
    loads_nothing_from_the_checkout(program, "run", *arguments, cwd=tmp_path)
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb"))
    np.testing.assert_allclose(np.load(tmp_path / "out/last_hidden_state.npy"), expected, atol=1e-4)


@pytest.mark.parametrize(
    "order", ["tenon, onnx, onnxruntime, torch", "torch, onnxruntime, onnx, tenon"]
)
def test_the_wheel_works_beside_other_protobufs(from_wheel, order, model, tmp_path):
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    script = f"""
import site, sys
site.addsitedir({str(from_wheel.parent / "lib" / version / "site-packages")!r})
import {order}
onnx.checker.check_model(sys.argv[1], full_check=True)
x = torch.tensor([1.0, 2.0]) * 2
for runtime in tenon, onnxruntime:
    print(runtime.InferenceSession(sys.argv[1]).run(None, {{"x": x.numpy()}})[0])
print(tenon.__file__)
"""
    lines = run(
        ROOT / "build/peers/bin/python", "-c", script, model, cwd=tmp_path
    ).stdout.splitlines()
    assert lines[:2] == ["[-2. -4.]"] * 2
    assert Path(lines[2]).is_relative_to(from_wheel.parent)


def test_a_program_with_the_systems_compiler_and_protobuf(model, tmp_path):
    prefix, source, build = (tmp_path / name for name in ("prefix", "source", "build"))
    run(ROOT / "build/env/bin/cmake", "--install", ROOT / "build/release", "--prefix", prefix)
    shutil.copytree(Path(__file__).parent / "consumer", source)
    run("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)

    assert loads_nothing_from_the_checkout(
        build / "consumer", model, cwd=tmp_path
    ).splitlines() == [
        "own protobuf",
        "-3",
        'the model has no input "misspelt"; it has "x"',
    ]
    exported = run("nm", "-D", "--defined-only", "--extern-only", "-j", prefix / "lib/libtenon.so")
    assert not [name for name in exported.stdout.split() if not re.match(r"_Z(T.)?NK?5tenon", name)]
