include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

set(TENON_PRECOMPILED_HEADERS
  <algorithm> <any> <cmath> <functional> <map> <memory> <mutex> <optional> <span> <string> <variant>
  <vector> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
  <absl/functional/function_ref.h> <absl/status/statusor.h> <absl/strings/str_cat.h>
  <absl/strings/str_join.h>)

# The static library tenon_NAME, of every source file in `folder`. The remaining arguments go to
# target_link_libraries.
function(tenon_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  if(NOT sources)
    add_library(tenon_${name} INTERFACE)
    list(REMOVE_ITEM ARGN PUBLIC PRIVATE)
    target_link_libraries(tenon_${name} INTERFACE ${ARGN})
    return()
  endif()
  add_library(tenon_${name} STATIC ${sources})
  target_link_libraries(tenon_${name} ${ARGN})
  if(name STREQUAL "common")
    target_precompile_headers(tenon_common PRIVATE ${TENON_PRECOMPILED_HEADERS})
  elseif(NOT name STREQUAL "planner")
    target_precompile_headers(tenon_${name} REUSE_FROM tenon_common)
  endif()
endfunction()
