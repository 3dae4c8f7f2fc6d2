# Fails if LIBRARY exports a function that the fork test does not call, unless the headers under ROOT give it a
# return type that cannot be a rankcall_code.
cmake_minimum_required(VERSION 3.18)
include(${CMAKE_CURRENT_LIST_DIR}/declarations.cmake)

execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY} OUTPUT_VARIABLE symbols)
string(REGEX MATCHALL "rankcall_[a-z0-9_]+" exported "${symbols}")
if(NOT exported)
  message(FATAL_ERROR "${NM} found no exports in ${LIBRARY}")
endif()

file(READ ${CALLED} called)
string(REGEX MATCHALL "rankcall_[a-z0-9_]+" called "${called}")
declared_functions(infallible ${ROOT} "void|uint32_t|const char \\*")
list(REMOVE_ITEM exported ${called} ${infallible})
if(exported)
  message(FATAL_ERROR "the fork test does not call: ${exported}")
endif()
