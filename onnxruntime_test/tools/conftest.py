import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from onnxruntime_test.stress import cases

PROGRAMS = Path(os.environ.get("TENON_PROGRAMS", Path(__file__).parents[2] / "build/release/bin"))


def launcher(name, folder):
    """Runs the program in `folder`, and checks its exit status."""

    def run(*arguments, status=0, stdin=""):
        command = [PROGRAMS.resolve() / name, *map(str, arguments)]
        result = subprocess.run(
            command, cwd=folder, input=stdin, capture_output=True, text=True, timeout=60
        )
        if "a build without miniz" in result.stderr:
            pytest.skip("this build cannot read .npz files")
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def runner(tmp_path):
    return launcher("onnx_test_runner", tmp_path)


@pytest.fixture
def perf_test(tmp_path):
    return launcher("perf_test", tmp_path)


@pytest.fixture
def demo(tmp_path):
    return launcher("demo", tmp_path)


@pytest.fixture
def tenon(tmp_path):
    return launcher("tenon", tmp_path)


@pytest.fixture
def programs():
    return PROGRAMS


@pytest.fixture
def make_case(tmp_path):
    """Writes a small network with data sets of 2 and 5 rows. The last is wrong by `error`."""

    def make(name="test_dense", error=0.0):
        model = cases.dense_layers()
        feeds = [{"features": cases.noise(rows, 8)} for rows in (2, 5)]
        results = cases.reference_outputs(model, feeds)
        results[-1]["scores"][-1, -1] += np.float32(error)
        cases.write_model(tmp_path / name, model)
        cases.write_data_sets(tmp_path / name, feeds, results)
        (tmp_path / name / "config.txt").unlink()
        return tmp_path / name

    return make
