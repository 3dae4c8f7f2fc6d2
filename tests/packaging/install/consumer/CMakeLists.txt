cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES CXX)

find_package(rankcall ${WANTED_VERSION} REQUIRED)
add_executable(consumer consumer.cpp)
set_target_properties(consumer PROPERTIES CXX_STANDARD 11)
target_link_libraries(consumer PRIVATE rankcall::rankcall)
