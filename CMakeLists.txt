cmake_minimum_required(VERSION 3.25)
project(Tenon VERSION 0.1.0 LANGUAGES CXX)

option(TENON_BUILD_TESTS "Build the tests" ON)
option(TENON_BUILD_PYTHON "Build the Python package, unless there is a sanitizer" ON)
option(TENON_MEMORY_PROFILE "Record the memory of every request" OFF)
set(TENON_SANITIZE "" CACHE STRING "Empty, address (which brings UBSan) or thread")

include(cmake/Flags.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

# One target for each folder, lowest level first.
tenon_library(common core/common
  PUBLIC absl::status absl::statusor absl::strings absl::cord absl::cleanup absl::function_ref absl::str_format
         Microsoft.GSL::GSL hwy::hwy Threads::Threads)
tenon_library(planner core/planner)
tenon_library(graph core/graph PUBLIC tenon_common PRIVATE ONNX::onnx protobuf::libprotobuf)
tenon_library(ops core/ops PUBLIC tenon_graph)
tenon_library(optimizer core/optimizer PUBLIC tenon_ops)
tenon_library(framework core/framework PUBLIC tenon_ops tenon_planner PRIVATE mimalloc)
tenon_library(cpu core/providers/cpu PUBLIC tenon_framework PRIVATE tenon_codecs)
# Products of bytes are also compiled for AVX-512 with VNNI.
string(REPLACE "HWY_AVX3_DL|" "" disabled_for_bytes ${disabled_targets})
set_source_files_properties(
  core/providers/cpu/integer_product_simd.cc core/providers/cpu/quantized_nbits_simd.cc PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "-UHWY_DISABLED_TARGETS;-DHWY_DISABLED_TARGETS=(${disabled_for_bytes})")
tenon_library(session core/session PUBLIC tenon_cpu tenon_optimizer
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
include(cmake/MemoryPage.cmake)
set_source_files_properties(core/session/open_session.cc PROPERTIES
  COMPILE_OPTIONS -DTENON_MEMORY_PROFILE=$<BOOL:${TENON_MEMORY_PROFILE}>)
tenon_library(generation core/generation PUBLIC tenon_session PRIVATE nlohmann_json::nlohmann_json)
include(cmake/Cuda.cmake)

add_subdirectory(tools)

if(TENON_BUILD_PYTHON AND NOT TENON_SANITIZE)
  add_subdirectory(python)
endif()

if(NOT TENON_SANITIZE)
  include(cmake/Install.cmake)
endif()

if(TENON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(onnxruntime_test)
  add_subdirectory(benchmarks)
  if(TARGET tenon::tenon)
    add_subdirectory(examples)
  endif()
endif()
