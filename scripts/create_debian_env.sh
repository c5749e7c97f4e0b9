#!/bin/sh
# Creates build/env around Debian's compiler, for processors that conda-forge has few packages for.
# Run from the repository root. A second run continues an interrupted one.
set -eu
prefix=$PWD/build/env
onnx=1.22.0

[ -L "$prefix" ] && exit

missing=
for package in g++ cmake ninja-build python3-venv libcli11-dev libgmock-dev libmimalloc-dev \
  libmsgsl-dev libpcre2-dev libpng-dev libturbojpeg0-dev libutf8proc-dev libwebp-dev \
  nlohmann-json3-dev; do
  dpkg-query --status $package 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
if [ -n "$missing" ]; then
  if [ "$(id -u)" != 0 ]; then
    echo "Some Debian packages are missing. Run: sudo apt-get install$missing" >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
fi

scripts/create_env.sh environment-debian.yml
export PATH="$prefix/bin:$PATH"
python -m pip install --quiet --no-compile --root-user-action ignore onnx==$onnx 'numpy==2.*' \
  'nanobind==2.12.*' 'clang-format==22.*' 'clang-tidy==22.*' 'patchelf==0.19.*'
ln -sf /usr/bin/g++ /usr/bin/cmake /usr/bin/ctest /usr/bin/ninja "$prefix/bin"
ln -sf run-clang-tidy.py "$prefix/bin/run-clang-tidy"

# Debian's mimalloc would replace malloc and new in every process that loads Tenon. Make a copy in
# which only the mi_ functions keep their names.
mimalloc=$(g++ -print-file-name=libmimalloc.so.2)
nm -D --defined-only "$mimalloc" | awk '$3 !~ /^mi_/ { print $3, "unused_" $3 }' >build/renames
patchelf --rename-dynamic-symbols build/renames --output "$prefix/lib/libmimalloc.so.2" "$mimalloc"
mkdir -p "$prefix/lib/cmake/mimalloc"
cat >"$prefix/lib/cmake/mimalloc/mimalloc-config.cmake" <<END
add_library(mimalloc SHARED IMPORTED)
set_target_properties(mimalloc PROPERTIES IMPORTED_LOCATION "$prefix/lib/libmimalloc.so.2")
END

# The Python package holds no library to link with, so ONNX is also built from its source release.
source=build/onnx-$onnx
if [ ! -f $source.tar.gz ]; then
  python -m pip download --quiet --no-deps --no-binary onnx --dest build onnx==$onnx
fi
tar -xzf $source.tar.gz -C build
# Only its Python module needs CMake 3.26, and a shared library must show its symbols.
sed -i -e '/^cmake_minimum_required/s/3\.26/3.25/' -e '/CXX_VISIBILITY_PRESET hidden/d' \
  $source/CMakeLists.txt
cmake -S $source -B $source/out -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=/usr/bin/g++ \
  -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_MESSAGE=NEVER -DCMAKE_INSTALL_RPATH='$ORIGIN' \
  -DCMAKE_FIND_PACKAGE_PREFER_CONFIG=ON -DBUILD_SHARED_LIBS=ON -DONNX_USE_PROTOBUF_SHARED_LIBS=ON \
  -DONNX_USE_UNITY_BUILD=ON -DCMAKE_PREFIX_PATH="$prefix"
cmake --build $source/out --target install --parallel "$(nproc)"
