"""What tenon-serve does before it starts Ray."""

import os
import site
import socket
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from onnxruntime_test.serving.fixtures import WIDE, command, saved
from tenon import _serve


@pytest.fixture
def refusal(tmp_path):
    """Runs the command as if Ray were not installed, and returns its last line."""
    saved(WIDE, tmp_path)
    (tmp_path / "ray.py").write_text("raise ImportError(\"No module named 'ray'\")")

    def run(*arguments):
        result = subprocess.run(command(*arguments), cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode and "Traceback" not in result.stderr, result.stderr
        return result.stderr.splitlines()[-1]

    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.onnx", "absent.onnx"),
        ("model.onnx --replicas 0", "a whole number from 1 up"),
        ("model.onnx --memory-limit much", "much"),
        ("model.onnx --dim rows", "expected NAME=N"),
        ("model.onnx --dim rows=64 --memory-limit 1MiB", "needs 4.0 MiB"),
        ("model.onnx --port 65536", "a port from 0 to 65535"),
        ("model.onnx --port 0", 'pip install "tenon-runtime[ray]"'),
    ],
)
def test_a_mistake_is_named(arguments, cause, refusal):
    assert cause in refusal(*arguments.split())


def test_a_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1, port {port}" in refusal("model.onnx", "--port", port)


def test_a_local_ray_is_kept_to_itself():
    with mock.patch.dict(os.environ, clear=True), _serve._ray_environment(local=True):
        settings = dict(os.environ)
        home = Path(settings.pop("HOME"))
        assert (home / "ray_bootstrap_config.yaml").exists()
    assert not home.exists()
    assert settings == {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "PYTHONUSERBASE": site.getuserbase(),
    }
