"""The wheel's `tenon`, which runs in the Python module, against the plain program."""

import os
import signal
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-c", "from tenon._program import main; main()"]


def outcome(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, timeout=60)
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--version"], 0),
        (["plan", "model.onnx", "test_data_set_0/input_0.pb", "--json"], 0),
        (["inspect", b"caf\xe9.onnx"], 0),
        (["run", "missing.onnx"], 1),
        (["--frobnicate"], 2),
    ],
)
def test_prints_what_the_plain_program_does(programs, make_case, arguments, status):
    case = make_case()
    (case / os.fsdecode(b"caf\xe9.onnx")).symlink_to("model.onnx")
    expected = outcome(programs.resolve() / "tenon", *arguments, cwd=case)
    assert expected[0] == status
    assert outcome(*COMMAND, *arguments, cwd=case) == expected


def test_ctrl_c_ends_it_while_it_waits(tmp_path):
    problem = tmp_path / "problem.csv"
    os.mkfifo(problem)
    command = [*COMMAND, "pack", problem, "--output", tmp_path / "solution.csv"]
    with subprocess.Popen(command) as process, problem.open("w"):
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == -signal.SIGINT
