# One object for both programs, so that they differ only in the engine.
add_library(engine_bench_main OBJECT engine_bench.cpp)
target_link_libraries(engine_bench_main PUBLIC mindio_standin Threads::Threads)

add_executable(engine_bench)
target_link_libraries(engine_bench PRIVATE engine_bench_main mindio_adapter)

add_executable(engine_bench_floor floor_engine.cpp)
target_link_libraries(engine_bench_floor PRIVATE engine_bench_main)

string(JOIN " " emulator ${CMAKE_CROSSCOMPILING_EMULATOR})
set(compare_with_floor
    ${CMAKE_COMMAND} -E env ${adapter_environment}
    ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/bench/compare.py
    --ours "${emulator} '$<TARGET_FILE:engine_bench>' run"
    --theirs "${emulator} '$<TARGET_FILE:engine_bench_floor>' run"
    --baseline floor --unit ns)

# A case's arguments are ranks, threads, the percentage of sends that fail once, and milliseconds per run.
set(cases)
foreach(ranks 8 1000 10000 100000)
  list(APPEND cases --case engine/${ranks} "${ranks} 10 0 100")
endforeach()
add_custom_target(bench-engine COMMAND ${compare_with_floor} --rounds 21 ${cases} USES_TERMINAL VERBATIM)
add_dependencies(bench-engine engine_bench engine_bench_floor)

# The program counts every send and hook call, so a short run is also a test of the threaded event path.
add_test(NAME harness/bench COMMAND ${compare_with_floor} --rounds 2 --case resend "1000 4 10 20")
set_tests_properties(harness/bench PROPERTIES
  TIMEOUT 120 PASS_REGULAR_EXPRESSION "\"case\": \"resend\".*\"ratio\": [0-9]")

add_executable(controller_bench controller_bench.c our_controller.c)
target_link_libraries(controller_bench PRIVATE rankcall::rankcall)
add_executable(controller_bench_floor controller_bench.c floor_controller.c)

set(compare ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/bench/compare.py --unit ns)
set(drill ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/bench/drill.py ${PROJECT_BINARY_DIR}/bin/rankcall)
set(compare_controllers ${compare} --baseline floor
    --ours "'$<TARGET_FILE:controller_bench>'" --theirs "'$<TARGET_FILE:controller_bench_floor>'")
list(JOIN drill "' '" quoted_drill)
set(compare_tls ${compare} --baseline plain --theirs "'${quoted_drill}' time"
    --ours "'${quoted_drill}' --tls '${PROJECT_SOURCE_DIR}/engine/mtls/testdata/openssl' time")

# A case's arguments are ranks and actions.
add_custom_target(bench-controller
  COMMAND ${drill} scale 16384
  COMMAND ${compare_controllers} --rounds 5 --case controller/1024 "1024 41" --case controller/16384 "16384 3"
  USES_TERMINAL VERBATIM)
add_dependencies(bench-controller controller_bench controller_bench_floor rankcall_command)

add_custom_target(bench-tls COMMAND ${compare_tls} --rounds 5 --case tls/1024 "1024 31" USES_TERMINAL VERBATIM)
add_dependencies(bench-tls rankcall_command)

add_executable(dgl_bench dgl_bench.c)
target_link_libraries(dgl_bench PRIVATE rankcall::rankcall)
set(compare_with_socket ${compare} --baseline socket
    --ours "'$<TARGET_FILE:dgl_bench>' rankcall" --theirs "'$<TARGET_FILE:dgl_bench>' socket")

# A case's arguments are its kind, the bytes of a message, and how many.
add_custom_target(bench-dgl-c
  COMMAND ${compare_with_socket} --rounds 5 --case dgl-c/64B "stream 64 50000" --case dgl-c/4KiB "stream 4096 20000"
          --case dgl-c/1MiB "stream 1048576 200" --case dgl-c/round-trip "echo 64 2000"
  USES_TERMINAL VERBATIM)
add_dependencies(bench-dgl-c dgl_bench)

# The programs check every reply, so short runs keep them working.
if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME harness/bench_controller COMMAND ${compare_controllers} --rounds 1 --case small "8 3")
  add_test(NAME harness/bench_dgl COMMAND ${compare_with_socket} --rounds 1 --case a "stream 64 9" --case b "echo 64 9")
  add_test(NAME harness/bench_tls COMMAND ${compare_tls} --rounds 1 --case small "2 3")
  add_test(NAME harness/bench_scale COMMAND ${drill} scale 8)
endif()
