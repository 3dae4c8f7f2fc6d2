# The host's headers as far as the engine needs them, with the host's std::string ABI.
add_library(mindio_standin INTERFACE)
target_include_directories(mindio_standin INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(mindio_standin INTERFACE _GLIBCXX_USE_CXX11_ABI=0)

# The replacement class. It opens the library in Initialize, so it must not link it.
add_library(mindio_adapter STATIC ${PROJECT_SOURCE_DIR}/capi/mindio/action_engine.cpp)
set_target_properties(mindio_adapter PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(mindio_adapter PUBLIC mindio_standin rankcall_headers ${CMAKE_DL_LIBS} Threads::Threads)
add_dependencies(mindio_adapter rankcall_library)
