cmake_minimum_required(VERSION 3.18)

file(STRINGS include/rankcall/base.h version_lines REGEX "^#define RANKCALL_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(rankcall VERSION ${version} LANGUAGES C CXX)

option(RANKCALL_WERROR "Treat compiler warnings as errors" OFF)
option(RANKCALL_ASAN "Build with the address sanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

set(RANKCALL_WARNINGS -Wall -Wextra)
if(RANKCALL_WERROR)
  list(APPEND RANKCALL_WARNINGS -Werror)
endif()
add_compile_options(${RANKCALL_WARNINGS})
if(RANKCALL_ASAN)
  add_compile_options(-fsanitize=address -fno-omit-frame-pointer -g -O1)
  add_link_options(-fsanitize=address)
endif()

find_package(Threads REQUIRED)
set(CMAKE_TARGET_MESSAGES OFF) # A benchmark's figures must be the last lines of its output.
enable_testing()
add_subdirectory(capi)
add_subdirectory(docs/examples)
add_subdirectory(cpp_harness)
