"""Gives installed binaries private copies of the libraries that they take from one folder.

Renaming the files is not enough. Beside another protobuf, the loader would still bind both copies
to one set of symbols, and the process would crash. So the symbols are renamed too.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

# One process has one C++ runtime, and it is the system's.
RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Bundler:
    def __init__(self, patchelf: Path, nm: Path, strip: Path, source: Path) -> None:
        self.patchelf, self.nm, self.strip, self.source = patchelf, nm, strip, source

    def needs(self, binary: Path) -> list[str]:
        """The libraries to bundle that `binary` names directly."""
        names = output_of(self.patchelf, "--print-needed", binary).split()
        return [name for name in names if name not in RUNTIME and (self.source / name).exists()]

    def closure(self, binaries: list[Path]) -> set[str]:
        found: set[str] = set()
        pending = list(binaries)
        while pending:
            fresh = set(self.needs(pending.pop())) - found
            found |= fresh
            pending += [self.source / name for name in fresh]
        return found

    def symbols(self, libraries: list[Path]) -> set[str]:
        """What they define, leaving out the names of symbol versions, which are absolute."""
        if not libraries:
            return set()
        lines = output_of(self.nm, "-D", "--defined-only", "--extern-only", *libraries).splitlines()
        rows = [row for row in map(str.split, lines) if len(row) == 3 and row[1] != "A"]
        return {name.partition("@")[0] for _, _, name in rows}

    def bundle(self, binaries: list[Path], into: Path) -> None:
        libraries = sorted(self.closure(binaries))
        runtime = [self.source / name for name in RUNTIME if (self.source / name).exists()]
        symbols = self.symbols([self.source / name for name in libraries]) - self.symbols(runtime)

        into.mkdir(parents=True, exist_ok=True)
        copies = [into / private_name(name) for name in libraries]
        for name, copy in zip(libraries, copies, strict=True):
            shutil.copyfile(self.source / name, copy)
            output_of(self.strip, "--strip-unneeded", copy)
            output_of(self.patchelf, "--set-soname", copy.name, copy)

        with tempfile.NamedTemporaryFile("w") as renames:
            renames.writelines(f"{symbol} tenon{symbol}\n" for symbol in symbols)
            renames.flush()
            for binary in binaries + copies:
                self.redirect(binary, into, renames.name)

    def redirect(self, binary: Path, into: Path, renames: str) -> None:
        output_of(self.patchelf, "--rename-dynamic-symbols", renames, binary)
        needs = [("--replace-needed", name, private_name(name)) for name in self.needs(binary)]
        output_of(self.patchelf, *(word for need in needs for word in need), binary)
        run_path = f"$ORIGIN/{os.path.relpath(into, binary.parent)}"
        output_of(self.patchelf, "--set-rpath", run_path, binary)


def private_name(library: str) -> str:
    return library.replace("lib", "libtenon-", 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for tool in ("--patchelf", "--nm", "--strip"):
        parser.add_argument(tool, type=Path, required=True)
    parser.add_argument("--source", type=Path, required=True, help="where the libraries are")
    parser.add_argument("--into", type=Path, required=True, help="where their copies go")
    parser.add_argument("binaries", type=Path, nargs="+", help="changed in place")
    args = parser.parse_args()
    Bundler(args.patchelf, args.nm, args.strip, args.source).bundle(args.binaries, args.into)


if __name__ == "__main__":
    main()
