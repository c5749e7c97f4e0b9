name: tenon
channels:
  - conda-forge
dependencies:
  - gxx=14
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja
  - ccache
  - patchelf=0.19
  - libonnx=1.22
  - onnx=1.22
  - libprotobuf=7.35
  - libabseil=20260526
  - ms-gsl=4.2
  - mimalloc=3.4
  - libhwy=1.4
  - cli11=2.7
  - nlohmann_json=3.12
  - miniz=3.1
  - gtest=1.17
  - gmock=1.17
  - clang-tools=22
  - clang-22
  - python=3.11
  - nanobind=2.12
  - numpy=2
  - pip
