find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Microsoft.GSL CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(mimalloc CONFIG REQUIRED)
find_package(hwy 1.3 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(miniz CONFIG QUIET)  # For .npz files. Debian does not have it.

# For strings and ImageDecoder. Debian has no CMake packages for them.
add_library(tenon_codecs INTERFACE)
foreach(name pcre2-8 utf8proc turbojpeg png16 webp)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  target_link_libraries(tenon_codecs INTERFACE ${${name}_LIBRARY})
endforeach()

# On Arm the environment's libraries need its C++ runtime, which is newer than the compiler's. The
# loader finds it along the run path.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_link_options(LINKER:--allow-shlib-undefined)
endif()

# Each Highway target compiles every tuned kernel once more. On x86 that leaves AVX2, AVX-512 and
# the baseline; on Arm, NEON, because the kernels size their tiles at compile time.
set(disabled_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2
    HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128)
list(JOIN disabled_targets "|" disabled_targets)
add_compile_definitions("HWY_DISABLED_TARGETS=(${disabled_targets})")
