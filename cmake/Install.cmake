# The package for find_package(snugbatch). It can be moved: it finds Torch and the CUDA runtime anew.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/snugbatch)
install(TARGETS snugbatch_core snugbatch_files snugbatch_torch EXPORT snugbatch-targets)
install(DIRECTORY include/snugbatch TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT snugbatch-targets NAMESPACE snugbatch:: DESTINATION ${package_dir})

configure_file(cmake/snugbatch-config.cmake.in package/snugbatch-config.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/snugbatch-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)  # Programs keep working in later releases.
install(FILES cmake/Imports.cmake
              ${PROJECT_BINARY_DIR}/package/snugbatch-config.cmake
              ${PROJECT_BINARY_DIR}/package/snugbatch-config-version.cmake
        DESTINATION ${package_dir})
