"""Runs the manual's examples as they stand, on small models under the names that they use."""

import dataclasses
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from onnxruntime_test.manual import pages
from onnxruntime_test.python import folders, graphs

BUILD = pages.ROOT / "build"
PROGRAMS = ("tenon ", "perf_test ", "python -m tenon ")

CLASSIFIER = graphs.model("""
    classifier (float[batch, 3, 224, 224] image) => (float[batch, 1000] scores)
    <int64[2] flat = {0, -1}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] count = {1000}> {
      curved = Tanh(image)
      rows = Reshape(curved, flat)
      scores = Slice(rows, zero, count, one)
    }""")
ENCODER = graphs.model("""
    encoder (int64[batch_size, sequence_length] input_ids,
             int64[batch_size, sequence_length] attention_mask) => (float[?, ?] last_hidden_state) {
      masked = Mul(input_ids, attention_mask)
      last_hidden_state = Cast<to = 1>(masked)
    }""")


def with_blocks(language, keep=lambda code: True):
    # Ray's examples need a cluster.
    chosen = [page for page in pages.PAGES if page.name != "ray.md"]
    found = {page.name: list(filter(keep, pages.blocks(page, language))) for page in chosen}
    cases = [pytest.param(codes, id=name) for name, codes in found.items() if codes]
    return pytest.mark.parametrize("codes", cases)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "classifier.onnx").write_bytes(CLASSIFIER)
    (tmp_path / "encoder.onnx").write_bytes(ENCODER)
    (tmp_path / "script.py").write_text("import onnxruntime")
    (tmp_path / "problem.csv").write_text(*pages.blocks(pages.ROOT / "docs/packing.md", "csv"))
    np.savez(tmp_path / "inputs.npz", input_ids=[[1, 2]])
    np.save(tmp_path / "mask.npy", [[1, 0]])
    sizes = dataclasses.replace(folders.TINY, vocabulary=10_000, positions=2048)
    decoder = folders.llama(sizes)
    onnx.save(decoder, tmp_path / "decoder.onnx")
    folders.write_tokenizer(folders.write(tmp_path / "smollm2", {"model": decoder}, sizes))
    path = [BUILD / "release/bin", sys.prefix + "/bin", os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, path))}

    def run(*command):
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@with_blocks("python")
def test_python(run, codes):
    """The blocks of a page are one program."""
    run(sys.executable, "-c", "\n".join(codes))


@with_blocks("sh", keep=lambda code: code.startswith(PROGRAMS))
def test_commands(run, codes):
    run("sh", "-ec", "".join(codes))


def test_cpp(run, tmp_path):
    """Each block sees the earlier ones of its page."""
    includes, bodies = ["#include <iostream>"], []
    for page in pages.PAGES:
        codes = pages.blocks(page, "cpp")
        # One needs a GPU, and the other is a part of examples/custom_op.cc.
        codes = [code for code in codes if '"cuda"' not in code and "MedianFilter" not in code]
        includes += re.findall(r"#include .*", "".join(codes))
        bodies += ["{\n" + re.sub(r"#include .*", "", code) for code in codes] + ["}" * len(codes)]
    (tmp_path / "main.cc").write_text("\n".join([*includes, "int main() {", *bodies, "}"]))
    libraries = BUILD / "release/lib"
    compiler = [BUILD / "env/bin/g++", "-std=c++20", f"-I{pages.ROOT}/include"]
    run(*compiler, "main.cc", f"-L{libraries}", "-ltenon", f"-Wl,-rpath,{libraries}")
    run("./a.out")
