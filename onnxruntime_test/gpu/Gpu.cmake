# The programs that need a GPU. `make gpu-bundle` packs them.

tenon_tests(gpu tenon_session_test_support tenon_cuda_kernel_cases CUDA::cudart_static)
set(gpu_tests gpu_kernels_test gpu_options_test gpu_provider_test gpu_session_test)
set_tests_properties(${gpu_tests} PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

add_executable(gpu_probe ${PROJECT_SOURCE_DIR}/benchmarks/gpu_probe.cc)
target_link_libraries(gpu_probe PRIVATE tenon_programs CUDA::cudart_static CUDA::cupti)

add_custom_target(gpu_programs DEPENDS ${gpu_tests} gpu_probe onnx_test_runner tenon_cuda)
