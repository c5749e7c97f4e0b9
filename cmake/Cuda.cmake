# lib/libtenon_cuda.so, the CUDA provider. Sessions load it on demand, so nothing links with it.

find_program(CMAKE_CUDA_COMPILER nvcc PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER OR TENON_SANITIZE)
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "Machine code for each, and PTX unless -real")
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(WARNING "nvcc was found but cuDNN was not, so the CUDA provider is left out. "
                  "Set CUDNN_INCLUDE_DIR and CUDNN_LIBRARY.")
  return()
endif()

set(folder ${PROJECT_SOURCE_DIR}/core/providers/cuda)
file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.cu)
if(NOT sources)
  return()
endif()
add_library(tenon_cuda MODULE ${sources})
target_include_directories(tenon_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_compile_options(tenon_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--extended-lambda>")
target_link_libraries(tenon_cuda PRIVATE
  tenon_framework CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
target_link_options(tenon_cuda PRIVATE
  LINKER:--as-needed,--no-undefined,--version-script=${folder}/exports.map)
set_target_properties(tenon_cuda PROPERTIES LINK_DEPENDS ${folder}/exports.map)
