# Both stages, built on the stand-in headers. They stay out of lib/, from where they would be installed.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(${PROJECT_SOURCE_DIR}/capi/mindio/preload.cmake)
target_sources(rankcall_mindio PRIVATE needs_host.cpp)
target_link_libraries(rankcall_mindio PRIVATE mindio_standin)

foreach(objects fake_host other_fake_host)
  add_library(${objects} OBJECT controller.cpp own_engine.cpp)
  target_include_directories(${objects} PRIVATE ${PROJECT_SOURCE_DIR}/cpp_harness/support)
  target_link_libraries(${objects} PUBLIC mindio_standin Threads::Threads)
endforeach()
target_compile_definitions(other_fake_host PRIVATE RankStatusRegister=StatusRegister)

# add_fake_host(DIRECTORY LIBRARY_NAME SOURCE...) adds a host, and a program that links it.
function(add_fake_host directory name)
  add_library(host_${directory} SHARED ${ARGN})
  target_link_libraries(host_${directory} PRIVATE Threads::Threads)
  set_target_properties(host_${directory} PROPERTIES OUTPUT_NAME ${name})
  add_executable(links_${directory} links_host.c)
  target_link_libraries(links_${directory} PRIVATE host_${directory})
  set_target_properties(links_${directory} PROPERTIES OUTPUT_NAME links_host)
  set_target_properties(host_${directory} links_${directory} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${directory}
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${directory})
endfunction()

add_fake_host(whole ttp_framework $<TARGET_OBJECTS:fake_host> host_helper.c)
add_fake_host(renamed ttp_renamed $<TARGET_OBJECTS:fake_host> host_helper.c)
add_fake_host(lacks_helper ttp_framework $<TARGET_OBJECTS:fake_host>)
add_fake_host(lacks_member ttp_framework $<TARGET_OBJECTS:other_fake_host> host_helper.c)

add_executable(opens_host opens_host.c)
target_link_libraries(opens_host PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(opens_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_packaging_test(preload test_preload.py
  ${CMAKE_CURRENT_BINARY_DIR} $<TARGET_FILE:rankcall::rankcall> ${CMAKE_CROSSCOMPILING_EMULATOR})
