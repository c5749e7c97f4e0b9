# The Python package. It is laid out in the build folder as python/tenon, ready to import, and
# installed as the component `python`.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 2.12 CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tenon)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(tenon_python NB_DOMAIN tenon NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_compile_definitions(tenon_python PRIVATE TENON_VERSION="${PROJECT_VERSION}")
# Debian's pyconfig.h includes a file from /usr/include, where a conda compiler does not look.
if(Python_INCLUDE_DIRS MATCHES "^/usr/include/")
  target_compile_options(nanobind-static PUBLIC -idirafter/usr/include)
endif()
target_link_libraries(tenon_python PRIVATE tenon_commands tenon_generation Python::NumPy)
target_link_options(tenon_python PRIVATE LINKER:--as-needed,--version-script=${exports})
# Providers' libraries are looked for along the module's run path.
set_target_properties(tenon_python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${package}
  LINK_DEPENDS ${exports}
  BUILD_RPATH "$ORIGIN/../../lib")

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  tenon/*.py tenon/*.pyi tenon/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(file IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()

install(FILES ${files} DESTINATION tenon COMPONENT python EXCLUDE_FROM_ALL)
