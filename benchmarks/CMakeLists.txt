add_executable(machine_limits machine_limits.cc)
target_link_libraries(machine_limits PRIVATE
  absl::function_ref absl::strings hwy::hwy Threads::Threads)

add_executable(rebind rebind.cc)
target_link_libraries(rebind PRIVATE tenon_session)

add_executable(generate generate.cc)
target_link_libraries(generate PRIVATE tenon_generation tenon_programs)

add_custom_target(benchmark_programs DEPENDS generate machine_limits rebind)
