# Tests what `make portable` installed. It is configured with the same toolchain file.
cmake_minimum_required(VERSION 3.18)
project(rankcall_portable_test LANGUAGES C)

find_package(rankcall REQUIRED)
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
enable_testing()

add_test(NAME portable/versions COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/check_versions.py
                                        $<TARGET_FILE:rankcall::rankcall>)

add_test(NAME portable/notices
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/../notices/check_notices.py
                 ${CMAKE_PREFIX_PATH}/share/doc/rankcall/THIRD_PARTY_NOTICES.txt ${CMAKE_PREFIX_PATH}/bin/rankcall
                 $<TARGET_FILE:rankcall::rankcall>)

# conda keeps libgcc beside the sysroot.
file(GLOB loaders ${RANKCALL_SYSROOT}/lib*/ld-2.17.so ${RANKCALL_SYSROOT}/lib/*/ld-2.17.so)
file(GLOB libgccs ${RANKCALL_SYSROOT}/lib*/libgcc_s.so.1 ${RANKCALL_SYSROOT}/lib/*/libgcc_s.so.1
                  ${RANKCALL_SYSROOT}/../../lib/gcc/${RANKCALL_ARCH}-*/*/libgcc_s.so.1)
if(NOT loaders OR NOT libgccs)
  message(FATAL_ERROR "The test needs ld-2.17.so and libgcc_s.so.1 in ${RANKCALL_SYSROOT}.")
endif()
list(GET loaders 0 loader)
list(GET libgccs 0 libgcc)
get_filename_component(glibc_dir ${loader} DIRECTORY)
get_filename_component(libgcc_dir ${libgcc} DIRECTORY)

add_executable(minimal ../../../docs/examples/minimal.c)
target_link_libraries(minimal PRIVATE rankcall::rankcall)
add_test(NAME portable/old_loader COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} ${loader}
                                          --library-path ${glibc_dir}:${libgcc_dir} $<TARGET_FILE:minimal>)
set_tests_properties(portable/old_loader PROPERTIES TIMEOUT 60 ENVIRONMENT LD_BIND_NOW=1)
