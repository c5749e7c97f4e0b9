# A user's project, with a protobuf of its own. packages_test.py builds it outside the checkout.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX)

find_package(tenon REQUIRED)
find_package(Protobuf REQUIRED)

add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE protobuf::libprotobuf tenon::tenon)
