# Builds the manual's C++ examples, which the test copies beside this file, against an installed package.
cmake_minimum_required(VERSION 3.18)
project(examples LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
# As system headers, the package's would be spared the warnings.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

find_package(rankcall REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rankcall::rankcall Threads::Threads)
endforeach()
