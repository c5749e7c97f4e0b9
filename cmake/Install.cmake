# `cmake --install` gives the library, its headers, the programs and the package `tenon`. The
# component `python` gives the contents of the wheel.

include(CMakePackageConfigHelpers)

option(TENON_WHEEL_WITH_CUDA "Put the CUDA provider in the wheel" OFF)

# The public API is all defined in these four; they pull in the rest.
add_library(tenon SHARED $<TARGET_OBJECTS:tenon_generation> $<TARGET_OBJECTS:tenon_session>
            $<TARGET_OBJECTS:tenon_framework> $<TARGET_OBJECTS:tenon_common>)
add_library(tenon::tenon ALIAS tenon)
target_link_libraries(tenon PRIVATE tenon_generation)
target_compile_features(tenon INTERFACE cxx_std_20)
target_include_directories(tenon INTERFACE $<INSTALL_INTERFACE:include>)
target_link_options(tenon PRIVATE
  LINKER:--no-undefined,--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(tenon PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)

# Installs targets, each followed by its folder, and then gives them private copies of the libraries
# that they take from a conda environment. Providers go to that `private` folder too.
function(tenon_install_bundled component private)
  set(scope COMPONENT ${component})
  if(component STREQUAL "python")
    list(APPEND scope EXCLUDE_FROM_ALL)
  endif()
  set(root "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}")
  while(ARGN)
    list(POP_FRONT ARGN target folder)
    if(TARGET ${target})
      install(TARGETS ${target} EXPORT ${target}-${component} DESTINATION ${folder} ${scope})
      list(APPEND targets ${target})
      string(APPEND binaries " \"${root}/${folder}/$<TARGET_FILE_NAME:${target}>\"")
    endif()
  endwhile()
  add_custom_target(${component}_component DEPENDS ${targets})
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    \"${Python_EXECUTABLE}\" \"${PROJECT_SOURCE_DIR}/scripts/bundle_libraries.py\"
    --patchelf \"${PATCHELF}\" --nm \"${CMAKE_NM}\" --strip \"${CMAKE_STRIP}\"
    --source \"${environment}/lib\" --into \"${root}/${private}\" ${binaries})" ${scope})
endfunction()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
find_program(PATCHELF patchelf)
list(GET CMAKE_PREFIX_PATH 0 environment)

tenon_install_bundled(native lib/tenon
  tenon lib  tenon_cli bin  onnx_test_runner bin  perf_test bin  tenon_cuda lib/tenon)
install(DIRECTORY include/tenon DESTINATION include COMPONENT native)
install(EXPORT tenon-native NAMESPACE tenon:: FILE tenon-config.cmake DESTINATION lib/cmake/tenon
        COMPONENT native)
write_basic_package_version_file(tenon-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tenon-config-version.cmake DESTINATION lib/cmake/tenon
        COMPONENT native)

if(TENON_WHEEL_WITH_CUDA)
  if(NOT TARGET tenon_cuda)
    message(FATAL_ERROR "A wheel with the CUDA provider needs nvcc and cuDNN.")
  endif()
  set(wheel_provider tenon_cuda tenon/libs)
endif()
tenon_install_bundled(python tenon/libs tenon_python tenon  ${wheel_provider})
