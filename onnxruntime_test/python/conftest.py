import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def python():
    """Runs a new interpreter in the repository's root, and returns what it printed."""

    def run(*arguments, code=None):
        if code:
            arguments = ("-c", textwrap.dedent(code), *arguments)
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run
