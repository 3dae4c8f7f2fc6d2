set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)

# The public headers, in the oldest languages that they promise.
add_executable(header_c99 header_test.c)
add_executable(header_cxx11 header_test.cpp)
foreach(program header_c99 header_cxx11)
  set_target_properties(${program} PROPERTIES
    C_STANDARD 99 C_EXTENSIONS OFF CXX_STANDARD 11 CXX_EXTENSIONS OFF)
  target_compile_options(${program} PRIVATE -pedantic -Werror)
  target_link_libraries(${program} PRIVATE rankcall::rankcall)
  add_test(NAME abi/${program} COMMAND ${program})
endforeach()

# Every further file has the host's std::string ABI, so that both programs can share this one.
add_library(test_support OBJECT allocation_counter.cpp check.cpp)
target_link_libraries(test_support PUBLIC mindio_standin Threads::Threads)
# Optimising the tests would double the time to build them, and gain nothing.
target_compile_options(test_support PUBLIC -O0)
if(RANKCALL_ASAN)
  target_compile_definitions(test_support PUBLIC RANKCALL_TESTS_ASAN)
endif()
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(test_support PUBLIC RANKCALL_TESTS_EMULATED)
endif()

add_library(abi_fixture OBJECT abi_fixture.cpp)
target_link_libraries(abi_fixture PUBLIC test_support rankcall::rankcall)

# Builds the program <suite>_tests from the given files, with a test <suite>/<case> for each TEST in them.
function(add_suite suite)
  add_executable(${suite}_tests ${ARGN})
  target_link_libraries(${suite}_tests PRIVATE test_support)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  foreach(source IN LISTS ARGN)
    file(READ ${source} text)
    string(REGEX MATCHALL "\nTEST\\([A-Za-z0-9_]+" cases "${text}")
    list(TRANSFORM cases REPLACE "\nTEST\\(" "")
    foreach(case IN LISTS cases)
      add_test(NAME ${suite}/${case} COMMAND ${suite}_tests ${case})
      set_tests_properties(${suite}/${case} PROPERTIES
        LABELS ${suite} TIMEOUT 150 SKIP_RETURN_CODE 77 ENVIRONMENT "${adapter_environment}")
    endforeach()
  endforeach()
endfunction()

add_suite(abi
  action_test.cpp
  arguments_test.cpp
  destroy_test.cpp
  exceptions_test.cpp
  handles_test.cpp
  log_test.cpp
  memory_test.cpp
  protocol_test.cpp
  report_test.cpp
  state_test.cpp
  struct_size_test.cpp)
target_link_libraries(abi_tests PRIVATE abi_fixture)

add_suite(adapter
  adapter_drills_test.cpp
  adapter_lifetime_test.cpp
  adapter_sending_test.cpp
  adapter_setup_test.cpp)
target_link_libraries(adapter_tests PRIVATE mindio_adapter)

add_suite(dgl dgl_test.cpp)
target_link_libraries(dgl_tests PRIVATE abi_fixture)

add_suite(control
  control_actions_test.cpp
  control_arguments_test.cpp
  control_failover_test.cpp
  control_waits_test.cpp)
target_link_libraries(control_tests PRIVATE abi_fixture)
target_compile_definitions(control_tests PRIVATE
  RANKCALL_TEST_CERTIFICATES="${PROJECT_SOURCE_DIR}/engine/mtls/testdata/openssl")

add_suite(transport archive_test.cpp bus_test.cpp rpc_test.cpp)
target_link_libraries(transport_tests PRIVATE abi_fixture)
target_compile_definitions(transport_tests PRIVATE
  RANKCALL_TEST_CERTIFICATES="${PROJECT_SOURCE_DIR}/engine/mtls/testdata/openssl")

add_suite(ps ps_end_test.cpp ps_start_test.cpp ps_test.cpp)
target_link_libraries(ps_tests PRIVATE abi_fixture)

add_suite(snapshot snapshot_arguments_test.cpp snapshot_test.cpp snapshot_waits_test.cpp)
target_link_libraries(snapshot_tests PRIVATE abi_fixture)

add_suite(cpp cpp_bus_test.cpp cpp_dgl_test.cpp cpp_engine_test.cpp cpp_ps_test.cpp cpp_rpc_test.cpp)
target_link_libraries(cpp_tests PRIVATE rankcall::rankcall)
target_compile_options(cpp_tests PRIVATE -Wpedantic)
