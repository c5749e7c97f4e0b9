add_executable(custom_op_example custom_op.cc)
target_link_libraries(custom_op_example PRIVATE tenon::tenon)

find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME custom_op_example_model
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/custom_op_model.py custom_op.onnx)
add_test(NAME custom_op_example COMMAND custom_op_example custom_op.onnx)
set_tests_properties(custom_op_example_model PROPERTIES FIXTURES_SETUP custom_op_model)
set_tests_properties(custom_op_example PROPERTIES
  FIXTURES_REQUIRED custom_op_model PASS_REGULAR_EXPRESSION "smooth: 2 3 4 4 5\n")
