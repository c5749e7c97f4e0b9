# Nothing here is timed, and CLI11 and JSON compile slowly.
add_compile_options($<$<CONFIG:Release>:-O1>)

add_library(tenon_test_cases STATIC compare.cc test_case.cc tolerance.cc)
target_link_libraries(tenon_test_cases PUBLIC tenon_session PRIVATE nlohmann_json::nlohmann_json)

add_library(tenon_programs STATIC csv.cc flags.cc perf_inputs.cc program.cc)
target_link_libraries(tenon_programs
  PUBLIC tenon_test_cases nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)

foreach(program demo onnx_test_runner perf_test)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE tenon_programs)
endforeach()

# A library, since the Python module holds this program too.
file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
add_library(tenon_commands STATIC ${sources})
target_compile_definitions(tenon_commands PRIVATE TENON_VERSION="${PROJECT_VERSION}")
target_link_libraries(tenon_commands PRIVATE tenon_programs CLI11::CLI11)
if(miniz_FOUND)
  target_compile_definitions(tenon_commands PRIVATE TENON_WITH_MINIZ MINIZ_NO_ZLIB_COMPATIBLE_NAMES)
  target_link_libraries(tenon_commands PRIVATE miniz::miniz)
endif()

add_executable(tenon_cli tenon.cc)
set_target_properties(tenon_cli PROPERTIES OUTPUT_NAME tenon)
target_link_libraries(tenon_cli PRIVATE tenon_commands)
