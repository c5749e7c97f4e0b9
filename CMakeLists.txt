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
tenon_also_compile_for(HWY_AVX3_DL  # AVX-512 with VNNI.
  core/providers/cpu/integer_product_simd.cc core/providers/cpu/quantized_nbits_simd.cc)
tenon_also_compile_for(HWY_AVX3_ZEN4 core/providers/cpu/gemm_bfloat16_simd.cc)  # And with BF16.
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

# All that a user runs, without the tests and the benchmarks.
add_custom_target(products)
foreach(target demo onnx_test_runner perf_test tenon tenon_cli tenon_cuda tenon_python)
  if(TARGET ${target})
    add_dependencies(products ${target})
  endif()
endforeach()

if(TENON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(onnxruntime_test)
  add_subdirectory(benchmarks)
  if(TARGET tenon::tenon)
    add_subdirectory(examples)
  endif()
endif()
