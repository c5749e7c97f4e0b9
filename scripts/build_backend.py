"""What pip calls to build Tenon: scikit-build-core, once the compiler and libraries exist."""

import asyncio
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from install_with_rattler import install
from scikit_build_core import build

build_sdist = build.build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel


def build_wheel(*arguments: Any, **keywords: Any) -> str:
    environment = Path("build/env").absolute()
    if platform.machine() == "aarch64":  # There the compiler is Debian's.
        subprocess.run(["make", "build/env.stamp"], check=True)
    elif not environment.exists():
        asyncio.run(install(Path("environment.yml"), environment))
    os.environ["PATH"] = f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return str(build.build_wheel(*arguments, **keywords))
