# The sanitizer's runtime must be the first library of a process, which rules out preloading and plain consumers.
if(RANKCALL_ASAN)
  return()
endif()

# add_packaging_test(NAME SCRIPT [ARGUMENT...])
function(add_packaging_test name)
  add_test(NAME packaging/${name} COMMAND ${Python3_EXECUTABLE} -B ${ARGN}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(packaging/${name} PROPERTIES LABELS packaging TIMEOUT 600)
endfunction()

add_packaging_test(abi abi/check_abi.py --compiler ${CMAKE_C_COMPILER} --library $<TARGET_FILE:rankcall::rankcall>)
add_subdirectory(preload)

# It is linked to the library's file, since the target would bring today's headers with it.
add_executable(released_program abi/released_program.c)
set_target_properties(released_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin
  BUILD_RPATH $<TARGET_FILE_DIR:rankcall::rankcall>)
target_include_directories(released_program PRIVATE abi/released)
target_compile_definitions(released_program PRIVATE
  CERTIFICATES="${PROJECT_SOURCE_DIR}/engine/mtls/testdata/openssl")
target_link_libraries(released_program PRIVATE $<TARGET_FILE:rankcall::rankcall>)
add_dependencies(released_program rankcall_library)
add_test(NAME packaging/released_program COMMAND released_program)
set_tests_properties(packaging/released_program PROPERTIES LABELS packaging TIMEOUT 150)

if(NOT CMAKE_CROSSCOMPILING)
  add_packaging_test(abi_tools abi/test_check_abi.py)
  add_packaging_test(abi_growth abi/test_released_program.py)
  set_tests_properties(packaging/abi_growth PROPERTIES
    ENVIRONMENT RELEASED_PROGRAM=$<TARGET_FILE:released_program>)
  add_packaging_test(notices notices/test_notices.py)
  add_packaging_test(install install/test_install.py InstallTest)
  # `make test` may not count on pkg-config, and the builds of the preload and the manual are slow.
  add_packaging_test(install_long install/test_install.py PkgConfigTest MakePreloadTest)
  add_packaging_test(manual install/test_manual.py)
  set_tests_properties(packaging/install_long packaging/manual PROPERTIES
    LABELS "packaging;slow"
    ENVIRONMENT "FAKE_HOST_PROGRAM=$<TARGET_FILE:links_whole>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/manual")
  # These keep the compilers busy, which would upset the scenarios' timing.
  set_tests_properties(packaging/install packaging/abi_growth PROPERTIES RUN_SERIAL ON)
endif()
