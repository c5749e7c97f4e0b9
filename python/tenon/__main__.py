"""Runs a Python program with Tenon in the place of onnxruntime."""

import argparse
import runpy
import sys
from pathlib import Path

import tenon


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tenon", description=__doc__)
    parser.add_argument("-m", dest="module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.PARSER, help="a script, and then its arguments")
    args = parser.parse_args()
    program = args.program[0]
    if not args.module and not Path(program).exists():
        parser.error(f"there is no script {program}; to run a module, use -m {program}")

    tenon.patch_onnxruntime()
    sys.argv[:] = args.program
    if args.module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    # As for any script, its own folder takes the place of the current one.
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(program).resolve().parent)
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
