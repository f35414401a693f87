# The Python modules that executed code imports, as source and as bytecode.
set(folder ${CMAKE_CURRENT_LIST_DIR}/modules)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/*.py)
list(TRANSFORM modules APPEND c OUTPUT_VARIABLE bytecode)
embed_files(tonga_core PYTHON_MODULES ${folder} ${modules} ${bytecode})
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/interpreter.c PROPERTIES
  COMPILE_DEFINITIONS TONGA_PYTHON_EXECUTABLE="${Python3_EXECUTABLE}")
