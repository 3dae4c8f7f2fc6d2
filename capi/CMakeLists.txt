# librankcall.so, which the go command builds, as a target that CMake can link.
find_program(GO_EXECUTABLE go REQUIRED)

set(soname librankcall.so.0) # RANKCALL_SONAME
set(library_dir ${PROJECT_BINARY_DIR}/lib)
set(library ${library_dir}/librankcall.so.${PROJECT_VERSION})

file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
# Go embeds the files of the status page.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/engine/*.go
     ${PROJECT_SOURCE_DIR}/engine/control/internal/page/web/*)
file(GLOB own_sources CONFIGURE_DEPENDS *.go *.c *.h)
set(sources ${headers} ${engine_sources} ${own_sources} exports.map ${PROJECT_SOURCE_DIR}/go.mod)
list(FILTER sources EXCLUDE REGEX "_test\\.go$")

# Go's build cache does not see headers outside a package, so their digest is made one of the flags.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
# That goes for a sysroot's too, so the header with its glibc's version is counted.
if(RANKCALL_SYSROOT)
  list(APPEND headers ${RANKCALL_SYSROOT}/usr/include/features.h)
endif()
set(digest "")
foreach(header ${headers})
  file(MD5 ${header} header_digest)
  string(MD5 digest "${digest}${header_digest}")
endforeach()

set(target_flags ${CMAKE_C_FLAGS})
if(CMAKE_SYSROOT)
  list(APPEND target_flags --sysroot=${CMAKE_SYSROOT})
endif()
list(JOIN target_flags " " target_flags)
list(JOIN RANKCALL_WARNINGS " " warnings)

set(compiler ${CMAKE_C_COMPILER})
if(RANKCALL_ASAN AND CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT CMAKE_CROSSCOMPILING)
  set(compiler gcc) # For -asan, Go knows GCC only by a name that starts so.
endif()

set(go_env CGO_ENABLED=1 CC=${compiler} "CGO_LDFLAGS=${target_flags} ${CMAKE_SHARED_LINKER_FLAGS}"
    "CGO_CFLAGS=-O2 -g ${target_flags} ${warnings} -Wno-unused-parameter -DRC_HEADERS_${digest}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND go_env GOARCH=arm64)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND go_env GOARCH=amd64)
endif()
set(go_flags -buildmode=c-shared -trimpath -buildvcs=false)
if(RANKCALL_ASAN)
  list(APPEND go_flags -asan)
endif()

# Go also writes a header beside its output. It is private, so both are made here and the library is moved.
add_custom_command(
  OUTPUT ${library}
  COMMAND ${CMAKE_COMMAND} -E env ${go_env} ${GO_EXECUTABLE} build ${go_flags}
          "-ldflags=-extldflags '-Wl,-soname,${soname} \"-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map\"'"
          -o ${CMAKE_CURRENT_BINARY_DIR}/go.so .
  COMMAND ${CMAKE_COMMAND} -E make_directory ${library_dir}
  COMMAND ${CMAKE_COMMAND} -E rename ${CMAKE_CURRENT_BINARY_DIR}/go.so ${library}
  COMMAND ${CMAKE_COMMAND} -E create_symlink librankcall.so.${PROJECT_VERSION} ${library_dir}/${soname}
  COMMAND ${CMAKE_COMMAND} -E create_symlink ${soname} ${library_dir}/librankcall.so
  DEPENDS ${sources}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Building librankcall.so"
  VERBATIM)
add_custom_target(rankcall_library ALL DEPENDS ${library})

set(command ${PROJECT_BINARY_DIR}/bin/rankcall)
add_custom_command(
  OUTPUT ${command}
  COMMAND ${CMAKE_COMMAND} -E env ${go_env} CGO_ENABLED=0 ${GO_EXECUTABLE} build -trimpath -buildvcs=false
          "-ldflags=-X main.version=${PROJECT_VERSION}" -o ${command} ./engine/cmd/rankcall
  COMMAND ${CMAKE_COMMAND} -E touch ${command}
  DEPENDS ${sources}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Building the rankcall command"
  VERBATIM)
add_custom_target(rankcall_command ALL DEPENDS ${command})

# Whoever ships the library must ship these, so it is not built without them.
set(notices ${PROJECT_BINARY_DIR}/share/doc/rankcall/THIRD_PARTY_NOTICES.txt)
add_custom_command(
  OUTPUT ${notices}
  COMMAND ${CMAKE_COMMAND} -E env ${go_env} ${CMAKE_COMMAND} -DGO=${GO_EXECUTABLE} -DOUTPUT=${notices}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/package/notices.cmake
  DEPENDS ${sources} package/notices.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Collecting the licence notices"
  VERBATIM)
add_custom_target(rankcall_notices DEPENDS ${notices})
add_dependencies(rankcall_library rankcall_notices)

add_library(rankcall_headers INTERFACE)
target_include_directories(rankcall_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)

add_library(rankcall::rankcall SHARED IMPORTED GLOBAL)
set_target_properties(rankcall::rankcall PROPERTIES IMPORTED_LOCATION ${library} IMPORTED_SONAME ${soname})
target_link_libraries(rankcall::rankcall INTERFACE rankcall_headers)
add_dependencies(rankcall::rankcall rankcall_library)

add_subdirectory(package)
