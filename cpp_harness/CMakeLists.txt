# The adapter opens the library by its soname, which an rpath resolves. The address sanitizer's dlopen ignores
# rpaths, so tests name the file as well.
list(APPEND CMAKE_BUILD_RPATH "$ORIGIN/../lib")
set(adapter_environment RANKCALL_LIBRARY=$<TARGET_FILE:rankcall::rankcall>)

add_subdirectory(host)
add_subdirectory(parity)
add_subdirectory(bench)
add_subdirectory(tests)
