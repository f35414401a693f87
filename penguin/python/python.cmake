# The Python modules that executed code imports.
embed_package(tonga_core PYTHON_MODULES ${CMAKE_CURRENT_LIST_DIR}/modules tonga_penguin)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/interpreter.c PROPERTIES
  COMPILE_DEFINITIONS TONGA_PYTHON_EXECUTABLE="${Python3_EXECUTABLE}")
