cmake_minimum_required(VERSION 3.18)

file(STRINGS include/rankcall/base.h version_lines REGEX "^#define RANKCALL_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(rankcall VERSION ${version} LANGUAGES C)

option(RANKCALL_TESTS "Build the examples, tests and benchmarks, which need C++ and Python" ON)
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

# A benchmark's figures must be the last lines of its output.
set_property(GLOBAL PROPERTY TARGET_MESSAGES OFF)
add_subdirectory(capi)

if(RANKCALL_TESTS)
  enable_language(CXX)
  find_package(Threads REQUIRED)
  find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
  # What is found may be a wrapper, such as pyenv's, which takes longer to start than many a test takes to run.
  execute_process(COMMAND ${Python3_EXECUTABLE} -c "import sys; print(sys.executable, end='')"
                  OUTPUT_VARIABLE Python3_EXECUTABLE)
  enable_testing()
  add_subdirectory(docs/examples)
  add_subdirectory(cpp_harness)
  add_subdirectory(tests/guest)
  add_subdirectory(tests/packaging)
endif()
