import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

# `python -m tenon`, counting the requests that Tenon serves. Any other session would fail.
ON_TENON = """
    import runpy, onnxruntime, tenon
    onnxruntime.InferenceSession.__init__ = None
    served = []

    def counted(method):
        return lambda *args, **kwargs: served.append(method) or method(*args, **kwargs)

    tenon.InferenceSession.run = counted(tenon.InferenceSession.run)
    tenon.InferenceSession.run_with_iobinding = counted(tenon.InferenceSession.run_with_iobinding)
    runpy.run_module("tenon", run_name="__main__")
    print(len(served))
"""


@pytest.fixture
def python():
    """Runs a new interpreter in the repository's root, and returns what it printed."""

    def run(*arguments, code=None):
        if code:
            arguments = ("-c", textwrap.dedent(code), *arguments)
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=Path(__file__).parents[1],
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


@pytest.fixture
def on_both(python, monkeypatch):
    """Returns how many requests Tenon served. Each program prints a dict of arrays."""

    def run(program, *arguments):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        expected = json.loads(python(program, *arguments))
        printed, served = python(program, *arguments, code=ON_TENON).splitlines()
        actual = json.loads(printed)
        assert list(actual) == list(expected)
        for name in expected:
            assert_allclose(actual[name], expected[name], rtol=0, atol=1e-4, err_msg=name)
        return int(served)

    return run
