# embed_files(<target> <name> <folder> <file>...) compiles files, named relative to <folder>, into
# <target> as `const EmbeddedFile <name>[]` (support/embedded.h). A NULL path ends the array.
function(embed_files target name folder)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.c)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE inputs)
  list(TRANSFORM inputs REPLACE "[.]pyc$" ".py")
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed.py)
  add_custom_command(OUTPUT ${output} DEPENDS ${inputs} ${script} VERBATIM
    COMMAND ${Python3_EXECUTABLE} -I ${script} ${output} ${name} ${folder} ${ARGN})
  target_sources(${target} PRIVATE ${output})
endfunction()

# The same for the Python package <folder>/<package>, as source and as bytecode.
function(embed_package target name folder package)
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/${package}/*.py)
  list(TRANSFORM modules APPEND c OUTPUT_VARIABLE bytecode)
  embed_files(${target} ${name} ${folder} ${modules} ${bytecode})
endfunction()
