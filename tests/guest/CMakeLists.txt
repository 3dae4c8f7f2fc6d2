# The library as a guest in a host process: one process for each case and each way of loading.
# docs/architecture.md says which hazard each case covers.
include(declarations.cmake)

set(library $<TARGET_FILE:rankcall::rankcall>)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# ---- What the hosts load ----

set(go_env CGO_ENABLED=1 CC=${CMAKE_C_COMPILER})
if(CMAKE_SYSROOT)
  list(APPEND go_env "CGO_CFLAGS=-O2 --sysroot=${CMAKE_SYSROOT}" CGO_LDFLAGS=--sysroot=${CMAKE_SYSROOT})
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND go_env GOARCH=arm64)
endif()

# Builds spinner/ as `path`, with `objects` linked in after Go's own. The go command would not notice a change
# in those, so the old library is removed first.
function(add_spinner path objects)
  if(objects)
    set(link_flags "-extldflags '-Wl,--wrap=sigaction \"${objects}\"'")
  endif()
  add_custom_command(
    OUTPUT ${path}
    COMMAND ${CMAKE_COMMAND} -E rm -f ${path}
    COMMAND ${CMAKE_COMMAND} -E env ${go_env} ${GO_EXECUTABLE} build -buildmode=c-shared -trimpath -buildvcs=false
            "-ldflags=-w ${link_flags}" -o ${path} .
    DEPENDS spinner/main.go ${objects}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/spinner
    VERBATIM)
endfunction()

add_library(guest_guard OBJECT ${PROJECT_SOURCE_DIR}/capi/core_guard.c)
set_target_properties(guest_guard PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(guest_guard PRIVATE -D_GNU_SOURCE -fno-sanitize=address)
target_link_libraries(guest_guard PRIVATE rankcall_headers)

set(spinner ${CMAKE_CURRENT_BINARY_DIR}/libspinner.so)
set(guarded_spinner ${CMAKE_CURRENT_BINARY_DIR}/libguarded_spinner.so)
add_spinner(${spinner} "")
add_spinner(${guarded_spinner} $<TARGET_OBJECTS:guest_guard>)
add_custom_target(guest_spinners DEPENDS ${spinner} ${guarded_spinner})
add_dependencies(guest_spinners guest_guard)

add_library(guest_tls_filler MODULE tls_filler.c)

# ---- The hosts ----

# The harness's checks serve here too, but not its main: a case here may have to start before any constructor.
set(checks ${PROJECT_SOURCE_DIR}/cpp_harness/tests)
set_source_files_properties(${checks}/check.cpp PROPERTIES COMPILE_DEFINITIONS main=unused_main)

add_library(guest_support STATIC support/host.cpp support/loopback.cpp support/process.cpp ${checks}/check.cpp)
target_include_directories(guest_support PUBLIC ${checks})
target_compile_definitions(guest_support PRIVATE GUEST_LIBRARY="${library}")
# The stand-in sets the std::string ABI, which the checks must share with the adapter.
target_link_libraries(guest_support PUBLIC mindio_standin rankcall_headers Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(guest_support rankcall_library)

# Links the cases of `topic` as `program`. The libraries that follow are kept though no symbol needs them.
function(add_host program topic)
  add_executable(${program} $<TARGET_OBJECTS:guest_${topic}_cases>)
  target_link_libraries(${program} PRIVATE guest_support -Wl,--no-as-needed ${ARGN})
endfunction()

foreach(topic adapter faults fork neighbour runtime signals soak storm)
  add_library(guest_${topic}_cases OBJECT ${topic}.cpp)
  target_link_libraries(guest_${topic}_cases PRIVATE guest_support)
  add_host(guest_${topic} ${topic})
endforeach()
foreach(topic faults fork neighbour runtime signals storm)
  add_host(guest_${topic}_linked ${topic} rankcall::rankcall)
endforeach()

target_include_directories(guest_adapter_cases PRIVATE ${PROJECT_SOURCE_DIR}/cpp_harness/support)
target_compile_definitions(guest_adapter_cases PRIVATE TLS_FILLER="$<TARGET_FILE:guest_tls_filler>")
target_link_libraries(guest_adapter PRIVATE mindio_adapter)
add_dependencies(guest_adapter guest_tls_filler)

target_compile_definitions(guest_neighbour_cases PRIVATE SPINNER="${spinner}" GUARDED_SPINNER="${guarded_spinner}")
add_dependencies(guest_neighbour_cases guest_spinners)
# The loader starts the last library on a list first, both here and in LD_PRELOAD.
add_host(guest_neighbour_linked_with_spinner neighbour rankcall::rankcall ${spinner})

declared_functions(fallible ${PROJECT_SOURCE_DIR} rankcall_code)
list(JOIN fallible "\",\n\"" fallible)
set(fallible_list ${CMAKE_CURRENT_BINARY_DIR}/fallible_functions.inc)
file(CONFIGURE OUTPUT ${fallible_list} CONTENT "\"${fallible}\",\n")
target_include_directories(guest_fork_cases PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# ---- The tests ----

# Adds guest.TOPIC.CASE.WAY for each of CASES and WAYS, which is all three unless given. LINKED replaces the linked
# program, and PRELOAD is preloaded besides the library.
function(add_cases topic)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LINKED;PRELOAD" "CASES;WAYS;ENVIRONMENT")
  if(NOT arg_WAYS)
    set(arg_WAYS linked dlopen preload)
  endif()
  if(NOT arg_LINKED)
    set(arg_LINKED guest_${topic}_linked)
  endif()
  foreach(way ${arg_WAYS})
    set(program guest_${topic})
    # The leak checker cannot run in the child of a process with threads.
    set(environment ${arg_ENVIRONMENT} ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0)
    if(way STREQUAL "linked")
      set(program ${arg_LINKED})
    elseif(way STREQUAL "preload" AND CMAKE_CROSSCOMPILING)
      list(APPEND environment QEMU_SET_ENV=LD_PRELOAD=${library}:${arg_PRELOAD})
    elseif(way STREQUAL "preload")
      list(APPEND environment LD_PRELOAD=${library}:${arg_PRELOAD})
    endif()
    foreach(case ${arg_CASES})
      set(test guest.${topic}.${case}.${way})
      add_test(NAME ${test} COMMAND ${program} ${way} ${case})
      # They compute rather than sleep, so only a few should share the machine.
      set_tests_properties(${test} PROPERTIES LABELS guest TIMEOUT 120 PROCESSORS 6 ENVIRONMENT "${environment}")
    endforeach()
  endforeach()
endfunction()

add_cases(storm CASES early_at_process early_at_callers early_at_every_thread
                      late_at_process late_at_callers late_at_every_thread)
add_cases(signals CASES mask_after_loading mask_after_calls default_actions host_actions sigurg_plain
                        sigurg_with_info ignored_sigpipe interrupted_wait)
add_cases(faults CASES early_handler late_handler one_shot_handler in_child exception)
add_cases(faults CASES no_handler WAYS dlopen)
add_cases(fork CASES every_function inherited_handles in_send_function)
add_cases(fork CASES before_loading WAYS dlopen)
add_cases(neighbour CASES before_ours LINKED guest_neighbour_linked_with_spinner PRELOAD ${spinner})
add_cases(neighbour CASES after_ours)
add_cases(neighbour CASES guard_keeps_preemption WAYS dlopen)
add_cases(signals CASES sigurg_while_loading WAYS dlopen)
add_cases(runtime CASES late_variables)
# With this many, the runtime always collects once before the library can lower the number.
add_cases(runtime CASES many_cores ENVIRONMENT GOMAXPROCS=256)
add_cases(runtime CASES dlclose WAYS dlopen)
add_cases(adapter CASES never_initialised destroyed_in_child static_tls WAYS dlopen
          ENVIRONMENT RANKCALL_LIBRARY=${library})
if(NOT RANKCALL_ASAN AND NOT CMAKE_CROSSCOMPILING) # There it would measure the sanitizer or the emulator.
  add_cases(soak CASES actions engines threads WAYS dlopen)
endif()

add_test(NAME guest.go_calls_are_guarded
         COMMAND ${CMAKE_COMMAND} -DCAPI=${PROJECT_SOURCE_DIR}/capi -P ${CMAKE_CURRENT_SOURCE_DIR}/check_go_calls.cmake)
add_test(NAME guest.fork.covers_exports
         COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DNM=${CMAKE_NM} -DLIBRARY=${library}
                 -DCALLED=${fallible_list} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake)
set_tests_properties(guest.go_calls_are_guarded guest.fork.covers_exports PROPERTIES LABELS guest)
