# The Python package's library: the C API and the command line, without libpython.
set(package ${PROJECT_BINARY_DIR}/python/tonga)
set(command_sources ${CLI_SOURCES})
list(FILTER command_sources EXCLUDE REGEX "/entry[.]c$")
add_library(tonga_python MODULE $<TARGET_OBJECTS:tonga_core> ${command_sources}
  ${CMAKE_CURRENT_LIST_DIR}/tables.c)
target_link_libraries(tonga_python PRIVATE tonga_core)
target_link_options(tonga_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tonga_python PROPERTIES OUTPUT_NAME tonga LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  install(TARGETS tonga_python DESTINATION tonga)
  install(FILES runtime/tonga.h DESTINATION tonga)
else()
  # With links to the sources beside the library, PYTHONPATH=build/python imports the package.
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/tonga/*.py)
  foreach(module ${modules} ${PROJECT_SOURCE_DIR}/runtime/tonga.h)
    cmake_path(GET module FILENAME name)
    file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
  endforeach()
  # PyTorch finds its back ends in the metadata of packages.
  set(metadata ${package}-${PROJECT_VERSION}.dist-info)
  file(WRITE ${metadata}/METADATA "Name: tonga\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${metadata}/entry_points.txt
    "[torch_dynamo_backends]\ntonga = tonga._torch.backend:compile_graph\n")
  file(CREATE_LINK ${CMAKE_CURRENT_LIST_DIR}/tonga/_torch ${package}/_torch SYMBOLIC)
  file(CREATE_LINK ${CMAKE_CURRENT_LIST_DIR}/tonga/_plan ${package}/_plan SYMBOLIC)
  file(CREATE_LINK ${CMAKE_CURRENT_LIST_DIR}/jax_plugins ${PROJECT_BINARY_DIR}/python/jax_plugins
    SYMBOLIC)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/nki ${package}/nki SYMBOLIC)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/penguin/python/modules/tonga_penguin ${package}_penguin
    SYMBOLIC)
endif()
