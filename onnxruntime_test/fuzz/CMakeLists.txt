# fuzz_NAME, of NAME.cc and these further sources. Other builds only compile NAME.cc, to keep it whole.
function(tenon_fuzzer name)
  if(TENON_SANITIZE STREQUAL "fuzzer")
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
    add_executable(fuzz_${name} ${name}.cc ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${name}.cc)
    tenon_reuse_headers(fuzz_${name} tenon_common)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE tenon_graph nlohmann_json::nlohmann_json)
endfunction()

tenon_fuzzer(model_file)
tenon_fuzzer(test_data)
tenon_fuzzer(genai_config core/generation/genai_config.cc core/generation/json_object.cc
  core/generation/model_folder.cc)
tenon_fuzzer(packing_csv tools/cli/packing_csv.cc tools/csv.cc core/planner/intervals.cc)
