# Builds C for RANKCALL_ARCH with this machine's GCC, against the older glibc in RANKCALL_SYSROOT.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES RANKCALL_ARCH RANKCALL_SYSROOT)
if(NOT RANKCALL_ARCH MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "The architecture must be x86_64 or aarch64, not '${RANKCALL_ARCH}'.")
endif()
if(NOT EXISTS ${RANKCALL_SYSROOT}/usr/include/features.h)
  message(FATAL_ERROR "'${RANKCALL_SYSROOT}' is not a sysroot: it has no usr/include/features.h.")
endif()

if(NOT RANKCALL_ARCH STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR ${RANKCALL_ARCH})
  set(CMAKE_C_COMPILER ${RANKCALL_ARCH}-linux-gnu-gcc)
  set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${RANKCALL_ARCH})
endif()

# With --sysroot alone, a distribution's GCC still looks in its own glibc's directories first.
set(flags "\"--sysroot=${RANKCALL_SYSROOT}\" -nostdinc -iwithprefix include")
foreach(directory usr/include/${RANKCALL_ARCH}-linux-gnu usr/include)
  if(IS_DIRECTORY ${RANKCALL_SYSROOT}/${directory})
    string(APPEND flags " \"-idirafter${RANKCALL_SYSROOT}/${directory}\"")
  endif()
endforeach()
foreach(directory usr/lib/${RANKCALL_ARCH}-linux-gnu usr/lib64 usr/lib)
  if(EXISTS ${RANKCALL_SYSROOT}/${directory}/libc.so)
    string(APPEND flags " \"-B${RANKCALL_SYSROOT}/${directory}\"")
  endif()
endforeach()
set(CMAKE_C_FLAGS_INIT ${flags})

# A function that the old glibc lacks must fail the link. What this machine's libgcc_s needs must not, because
# the target has its own.
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-Wl,-z,defs -Wl,--allow-shlib-undefined")
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined)
