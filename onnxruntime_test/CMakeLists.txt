find_package(GTest CONFIG REQUIRED)

add_library(tenon_test_support STATIC support/allocation_counter.cc support/kernel_test.cc)
target_link_libraries(tenon_test_support PUBLIC tenon_cpu GTest::gmock GTest::gtest_main
  PRIVATE ${CMAKE_DL_LIBS})
target_precompile_headers(tenon_test_support PRIVATE ${TENON_PRECOMPILED_HEADERS} <gmock/gmock.h>)

add_library(tenon_onnx_text STATIC support/onnx_text.cc)
target_link_libraries(tenon_onnx_text PRIVATE ONNX::onnx protobuf::libprotobuf)

add_library(tenon_session_test_support STATIC
  support/device_state.cc support/session_test.cc support/test_device.cc)
target_link_libraries(tenon_session_test_support PUBLIC tenon_session tenon_onnx_text tenon_test_support)
tenon_reuse_headers(tenon_session_test_support tenon_test_support)
target_compile_options(tenon_session_test_support PRIVATE $<$<CONFIG:Release>:-O1>)

# One program for each FOLDER/NAME_test.cc, named after the last part of FOLDER and the file:
# providers/cpu/matmul_test.cc makes cpu_matmul_test. The remaining arguments are its libraries.
function(tenon_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  cmake_path(GET folder FILENAME prefix)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM stem)
    set(name ${prefix}_${stem})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${ARGN} tenon_test_support)
    tenon_reuse_headers(${name} tenon_test_support)
    target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)  # Halves the compile time.
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
endfunction()
target_compile_options(tenon_test_support PRIVATE $<$<CONFIG:Release>:-O1>)

tenon_tests(common)
tenon_tests(planner)
tenon_tests(graph tenon_onnx_text ONNX::onnx protobuf::libprotobuf)
tenon_tests(optimizer tenon_session_test_support)
tenon_tests(framework tenon_session_test_support)
tenon_tests(providers/cpu)
tenon_tests(session tenon_session_test_support tenon_test_cases nlohmann_json::nlohmann_json)
tenon_tests(generation tenon_generation tenon_session_test_support)

if(NOT TENON_SANITIZE STREQUAL "thread")  # TSan's own operator new cannot be replaced.
  tenon_tests(failure tenon_session_test_support)
  target_link_options(failure_allocation_test PRIVATE LINKER:--wrap=mmap,--wrap=mi_malloc_aligned)
  target_link_libraries(failure_allocation_test PRIVATE mimalloc)
endif()

add_library(tenon_cuda_kernel_cases STATIC
  providers/cuda/compare.cc providers/cuda/kernel_cases.cc providers/cuda/transformer_cases.cc)
target_link_libraries(tenon_cuda_kernel_cases PUBLIC tenon_test_support)
tenon_reuse_headers(tenon_cuda_kernel_cases tenon_test_support)
target_compile_options(tenon_cuda_kernel_cases PRIVATE $<$<CONFIG:Release>:-O1>)
# The shim runs on one thread, so TSan has nothing to find in it.
if(NOT TENON_SANITIZE STREQUAL "thread")
  add_subdirectory(providers/cuda/shim)
endif()

tenon_tests(tools tenon_test_cases mimalloc)

add_subdirectory(fuzz)

# Not a ctest, since it needs the downloads of `make test-models`.
add_executable(trained_models_test models/trained_models_test.cc)
target_link_libraries(trained_models_test PRIVATE tenon_test_cases tenon_test_support)
tenon_reuse_headers(trained_models_test tenon_test_support)
target_compile_options(trained_models_test PRIVATE $<$<CONFIG:Release>:-O1>)

if(TARGET tenon_cuda)
  include(gpu/Gpu.cmake)
endif()
