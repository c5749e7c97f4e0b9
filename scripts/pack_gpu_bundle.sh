#!/usr/bin/env bash
# Fills build/gpu-bundle from the release build. `make gpu-bundle` builds first, and then runs this.
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=build/gpu-bundle

rm -rf $bundle
mkdir -p $bundle/bin $bundle/lib
cp build/release/bin/{gpu_*,onnx_test_runner} $bundle/bin
cp build/release/lib/libtenon_cuda.so $bundle/lib
# The environment's libraries travel. The other machine has its own C library, and NVIDIA's.
ldd $bundle/bin/* $bundle/lib/* | awk '$3 ~ "/build/env/" { print $3 }' |
  xargs realpath --no-symlinks | awk -F/ '!seen[$NF]++' | xargs cp --target-directory $bundle/lib
strip $bundle/bin/* $bundle/lib/lib{tenon_cuda.so,stdc++.so.6}
tar -czf $bundle/programs.tar.gz -C $bundle --remove-files bin lib

cp onnxruntime_test/gpu/run build/testdata/random.tar.gz $bundle
cp --parents benchmarks/gpu.py onnxruntime_test/{gpu/architectures,models/export,stress/cases}.py \
  $bundle
du -sh $bundle
