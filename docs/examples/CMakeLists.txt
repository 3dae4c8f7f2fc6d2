add_executable(minimal minimal.c)
set_target_properties(minimal PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(minimal PRIVATE -pedantic)
target_link_libraries(minimal PRIVATE rankcall::rankcall)

add_executable(demo demo.cpp)
target_link_libraries(demo PRIVATE rankcall::rankcall Threads::Threads)

add_test(NAME examples/minimal COMMAND minimal)
add_test(NAME examples/demo COMMAND demo --launcher ${CMAKE_CROSSCOMPILING_EMULATOR})
set_tests_properties(examples/minimal examples/demo PROPERTIES TIMEOUT 120)

add_executable(job job.c)
target_link_libraries(job PRIVATE rankcall::rankcall Threads::Threads)
add_test(NAME examples/job COMMAND job)
set_tests_properties(examples/job PROPERTIES TIMEOUT 120)

add_executable(snapshot snapshot.c)
target_link_libraries(snapshot PRIVATE rankcall::rankcall)
# It starts itself again, which fails under an emulator.
if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME examples/snapshot COMMAND snapshot)
  set_tests_properties(examples/snapshot PROPERTIES TIMEOUT 150)
endif()

# The test of the installation builds and runs these, so the default build leaves them out.
foreach(system bus dgl engine ps rpc)
  add_executable(${system}_example EXCLUDE_FROM_ALL ${system}.cpp)
  target_compile_options(${system}_example PRIVATE -Wpedantic)
  target_link_libraries(${system}_example PRIVATE rankcall::rankcall Threads::Threads)
endforeach()
