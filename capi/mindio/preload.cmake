# Adds the two stages of the preload, rankcall_preload and rankcall_mindio. The includer gives the second the
# host's headers.
find_package(Threads REQUIRED)
set(preload_dir ${CMAKE_CURRENT_LIST_DIR})

add_library(rankcall_preload MODULE ${preload_dir}/preload_stub.c)
target_compile_definitions(rankcall_preload PRIVATE _GNU_SOURCE)
target_compile_options(rankcall_preload PRIVATE -fexceptions) # The host's exceptions pass through it.

# An empty library with the host's soname. Linking it makes the loader bind the adapter to the copy of the host
# that is in the process, in whatever scope, and no build of the host is needed here.
file(CONFIGURE OUTPUT host_name/empty.c CONTENT "")
add_library(rankcall_host_name SHARED ${CMAKE_CURRENT_BINARY_DIR}/host_name/empty.c)
set_target_properties(rankcall_host_name PROPERTIES
  OUTPUT_NAME ttp_framework LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/host_name)

add_library(rankcall_mindio MODULE ${preload_dir}/preload_adapter.cpp)
target_compile_features(rankcall_mindio PRIVATE cxx_std_17)
target_compile_definitions(rankcall_mindio PRIVATE _GLIBCXX_USE_CXX11_ABI=0) # As the host has it.
# The host's headers hold code that the adapter never runs, and that needs symbols which the host may lack.
target_compile_options(rankcall_mindio PRIVATE -ffunction-sections -fdata-sections)
target_link_options(rankcall_mindio PRIVATE
  LINKER:--gc-sections LINKER:--no-as-needed LINKER:--version-script=${preload_dir}/preload_adapter.map)
target_link_libraries(rankcall_mindio PRIVATE rankcall_host_name)
set_target_properties(rankcall_mindio PROPERTIES
  SKIP_BUILD_RPATH ON LINK_DEPENDS ${preload_dir}/preload_adapter.map)

foreach(stage rankcall_preload rankcall_mindio)
  target_include_directories(${stage} PRIVATE ${preload_dir}/../../include)
  target_link_libraries(${stage} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
endforeach()
