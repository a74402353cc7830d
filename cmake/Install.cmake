# `cmake --install` gives the library, its headers, the command and a package for find_package(fusile).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fusile)
install(TARGETS fusile EXPORT fusile INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS fusile_cli)
install(DIRECTORY include/fusile TYPE INCLUDE)
install(EXPORT fusile NAMESPACE fusile:: FILE fusileConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(fusileConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fusileConfigVersion.cmake DESTINATION ${package_folder})

# In a wheel the library lies beside the command.
set_target_properties(fusile_cli PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
