include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

set(TENON_PRECOMPILED_HEADERS
  <algorithm> <any> <cmath> <functional> <map> <memory> <mutex> <optional> <span> <string> <variant>
  <unordered_map> <unordered_set> <vector>
  <absl/functional/function_ref.h> <absl/status/statusor.h> <absl/strings/str_cat.h>
  <absl/strings/str_join.h>)

function(tenon_reuse_headers target owner)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${owner})
  endif()
endfunction()

# The static library tenon_NAME, of every source file in `folder`. The remaining arguments go to
# target_link_libraries.
function(tenon_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  add_library(tenon_${name} STATIC ${sources})
  target_link_libraries(tenon_${name} ${ARGN})
  if(name STREQUAL "common")
    target_precompile_headers(tenon_common PRIVATE ${TENON_PRECOMPILED_HEADERS})
  elseif(NOT name STREQUAL "planner")
    tenon_reuse_headers(tenon_${name} tenon_common)
  endif()
endfunction()

# Compiles the given sources for one of the Highway targets that the others leave out.
function(tenon_also_compile_for target)
  string(REPLACE "${target}|" "" disabled ${disabled_targets})
  set_source_files_properties(${ARGN} PROPERTIES
    SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-UHWY_DISABLED_TARGETS;-DHWY_DISABLED_TARGETS=(${disabled})")
endfunction()
