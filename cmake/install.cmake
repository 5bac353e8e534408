# What `cmake --install` puts in a prefix. A wheel holds the same under rabbet/, with the module.
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib)
  set_target_properties(rabbet_python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS rabbet_python DESTINATION .)
else()
  # A wheel cannot hold the links that these ask for.
  set_target_properties(rabbet PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS rabbet EXPORT rabbet INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/rabbet TYPE INCLUDE)
if(RABBET_COMMAND)
  file(RELATIVE_PATH lib_from_bin "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(rabbet_command PROPERTIES INSTALL_RPATH "$ORIGIN/${lib_from_bin}")
  install(TARGETS rabbet_command)
endif()

set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/rabbet")
install(EXPORT rabbet NAMESPACE rabbet:: FILE rabbet-config.cmake DESTINATION "${config_folder}")
write_basic_package_version_file(rabbet-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/rabbet-config-version.cmake" DESTINATION "${config_folder}")

file(RELATIVE_PATH prefix_from_pc "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
configure_file(cmake/rabbet.pc.in rabbet.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/rabbet.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
