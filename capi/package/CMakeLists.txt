# What is installed. Nothing in it names the prefix, so an installed tree can be moved.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, relative to the prefix")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(PROGRAMS ${library} ${library_dir}/${soname} ${library_dir}/librankcall.so TYPE LIB)
install(PROGRAMS ${command} TYPE BIN)
install(FILES ${notices} DESTINATION ${CMAKE_INSTALL_DOCDIR})
# These exist after `make preload`.
install(PROGRAMS ${library_dir}/librankcall_preload.so ${library_dir}/librankcall_mindio.so TYPE LIB OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(FILES ../mindio/action_engine.cpp DESTINATION ${CMAKE_INSTALL_DATADIR}/rankcall)

set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rankcall)
configure_package_config_file(rankcall-config.cmake.in rankcall-config.cmake
  INSTALL_DESTINATION ${cmake_dir} PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(rankcall-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rankcall-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/rankcall-config-version.cmake DESTINATION ${cmake_dir})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(rankcall.pc.in rankcall.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rankcall.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The wheel holds the library and the command among the package's modules. It cannot hold a symbolic link.
if(SKBUILD)
  install(PROGRAMS ${library} DESTINATION rankcall RENAME ${soname} COMPONENT python)
  install(PROGRAMS ${command} DESTINATION rankcall/bin COMPONENT python)
  install(FILES ${notices} DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT python)
endif()
