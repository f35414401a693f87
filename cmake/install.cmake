include(GNUInstallDirs)
install(TARGETS tonga tonga_library)

# Paths are relative to the .pc file, so that `cmake --install --prefix` and moving both work.
file(RELATIVE_PATH LIBRARY_TO_HEADERS ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tonga.pc.in tonga.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tonga.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
