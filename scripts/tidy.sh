#!/usr/bin/env bash
# Runs clang-tidy on the given source files, or on all that the build compiles.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/build/env/bin:$PATH"

cmake --preset tidy >/dev/null
# Both paths are built into the compiler, so the compile commands do not name them.
sysroot="--sysroot=$(g++ -print-sysroot)"
headers="-isystem$PWD/build/env/include"
precompiled=()
# Parsing the libraries' headers once makes the whole four times as fast.
if [[ -x build/env/bin/clang++-22 ]]; then
  printf '#include <%s>\n' algorithm any atomic chrono cmath filesystem fstream functional iostream \
    map memory mutex numeric optional random ranges set span string thread unordered_map \
    unordered_set variant vector absl/functional/function_ref.h absl/status/statusor.h \
    absl/strings/str_cat.h absl/strings/str_join.h gmock/gmock.h >build/tidy/libraries.h
  clang++-22 "$sysroot" "$headers" --gcc-toolchain="$PWD/build/env" --target="$(g++ -dumpmachine)" \
    -std=c++20 -fPIC -fno-semantic-interposition -fno-math-errno -fpch-instantiate-templates \
    -x c++-header build/tidy/libraries.h -o build/tidy/libraries.pch
  precompiled=(-extra-arg=-include-pch -extra-arg="$PWD/build/tidy/libraries.pch")
fi
run-clang-tidy -quiet -hide-progress -p build/tidy -j "$(nproc)" \
  -extra-arg="$sysroot" -extra-arg="$headers" "${precompiled[@]}" "${@:-\.cc$}"
