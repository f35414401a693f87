# The Python modules that executed code imports.
embed_package(tonga_core PYTHON_MODULES ${CMAKE_CURRENT_LIST_DIR}/modules tonga_penguin)
# A wheel outlives the Python that built it, so its library starts the one on PATH.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/interpreter.c PROPERTIES COMPILE_DEFINITIONS
  TONGA_PYTHON_EXECUTABLE="$<IF:$<BOOL:${SKBUILD}>,python3,${Python3_EXECUTABLE}>")
