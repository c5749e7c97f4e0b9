add_executable(machine_limits machine_limits.cc)
target_link_libraries(machine_limits PRIVATE
  absl::function_ref absl::strings hwy::hwy Threads::Threads)
