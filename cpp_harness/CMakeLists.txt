find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

# For programs that use the adapter. They have an rpath too, but the address sanitizer's dlopen ignores it.
set(adapter_environment RANKCALL_LIBRARY=$<TARGET_FILE:rankcall::rankcall>)

add_subdirectory(host)
add_subdirectory(parity)
add_subdirectory(bench)
