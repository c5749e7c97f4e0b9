#!/usr/bin/env bash
# Runs clang-tidy on the given source files, or on all that the build compiles.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/build/env/bin:$PATH"

cmake --preset tidy >/dev/null
# Both paths are built into the compiler, so the compile commands do not name them.
run-clang-tidy -quiet -hide-progress -p build/tidy -j "$(nproc)" \
  -extra-arg="--sysroot=$(g++ -print-sysroot)" -extra-arg="-isystem$PWD/build/env/include" \
  "${@:-\.cc$}"
