# Our own CUDA kernels, built by the host compiler against the headers in this folder.

set(stems activation arithmetic attention cast copy generate indexing layout normalization pool
  quantized reduce rotary)
list(TRANSFORM stems PREPEND ${PROJECT_SOURCE_DIR}/core/providers/cuda/)
list(TRANSFORM stems APPEND .cc OUTPUT_VARIABLE host_sources)
list(TRANSFORM stems APPEND .cu OUTPUT_VARIABLE device_sources)
list(APPEND device_sources ${PROJECT_SOURCE_DIR}/core/providers/cuda/attention_append.cu
  ${PROJECT_SOURCE_DIR}/core/providers/cuda/epilogue.cu)
set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CXX)

add_library(tenon_cuda_shim STATIC cuda_runtime.cc provider.cc ${device_sources} ${host_sources}
  ${PROJECT_SOURCE_DIR}/core/providers/cuda/reshape.cc)
target_include_directories(tenon_cuda_shim BEFORE PUBLIC .)
target_link_libraries(tenon_cuda_shim PUBLIC tenon_framework PRIVATE GTest::gmock)
tenon_reuse_headers(tenon_cuda_shim tenon_test_support)
target_compile_options(tenon_cuda_shim
  PUBLIC -Wno-unknown-pragmas
  PRIVATE -fno-strict-aliasing $<$<CONFIG:Release>:-O1>)

tenon_tests(${CMAKE_CURRENT_SOURCE_DIR} tenon_cuda_shim tenon_cuda_kernel_cases
  tenon_session_test_support tenon_test_cases)
