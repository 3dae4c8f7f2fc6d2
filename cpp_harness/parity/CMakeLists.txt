add_executable(parity_player hooks.cpp main.cpp player.cpp scenario.cpp sender.cpp trace.cpp wire.cpp)
target_link_libraries(parity_player PRIVATE mindio_adapter)

find_package(nlohmann_json 3.9 QUIET)
if(nlohmann_json_FOUND)
  target_link_libraries(parity_player PRIVATE nlohmann_json::nlohmann_json)
else()
  # Fetched when the player is built, so that configuring and the other targets need no network.
  set(json_dir ${CMAKE_CURRENT_BINARY_DIR}/json)
  add_custom_command(
    OUTPUT ${json_dir}/fetched
    COMMAND ${Python3_EXECUTABLE} -m pip install --quiet --disable-pip-version-check --upgrade --no-deps
            --require-hashes --target ${json_dir} -r ${CMAKE_CURRENT_SOURCE_DIR}/requirements.txt
    COMMAND ${CMAKE_COMMAND} -E touch ${json_dir}/fetched
    DEPENDS requirements.txt
    COMMENT "Fetching the nlohmann JSON headers"
    VERBATIM)
  add_custom_target(parity_json DEPENDS ${json_dir}/fetched)
  add_dependencies(parity_player parity_json)
  target_include_directories(parity_player SYSTEM PRIVATE ${json_dir}/nlohmann_json/include)
endif()

set(player ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:parity_player>)

file(GLOB scenarios CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/parity/*/*.json)
# A scenario's labels come from its text, so an edit must configure again.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scenarios})
foreach(scenario IN LISTS scenarios)
  string(REGEX REPLACE "^.*/([^/]+/[^/]+)\\.json$" "parity/\\1" name "${scenario}")
  add_test(NAME ${name}
           COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check.py ${scenario} ${player})
  set_tests_properties(${name} PROPERTIES LABELS parity TIMEOUT 600 ENVIRONMENT "${adapter_environment}")
  file(READ ${scenario} text)
  if(text MATCHES "\"slow\"[ \t\r\n]*:[ \t\r\n]*true")
    # The cost starts the longest first.
    set_tests_properties(${name} PROPERTIES LABELS "parity;slow" COST 1000)
  endif()
endforeach()

add_test(NAME harness/parity_tools
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/selftest.py ${player})
set_tests_properties(harness/parity_tools PROPERTIES TIMEOUT 120 ENVIRONMENT "${adapter_environment}")
