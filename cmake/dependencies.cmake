# Finds the libraries: in the active conda environment if it has MLIR, and else in the system.
if(DEFINED ENV{CONDA_PREFIX} AND EXISTS "$ENV{CONDA_PREFIX}/include/mlir-c/IR.h")
  set(active_environment "$ENV{CONDA_PREFIX}")
endif()
set(TONGA_CONDA_PREFIX "${active_environment}" CACHE PATH "The conda environment to build against")
list(PREPEND CMAKE_PREFIX_PATH ${TONGA_CONDA_PREFIX})

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET jansson libzip libffi sleef)

# The Python beside the libraries has numpy and a shared libpython; the first on PATH often does not.
if(NOT SKBUILD AND NOT Python3_EXECUTABLE)
  if(TONGA_CONDA_PREFIX)
    set(Python3_EXECUTABLE ${TONGA_CONDA_PREFIX}/bin/python3)
  elseif(EXISTS /usr/bin/python3)
    set(Python3_EXECUTABLE /usr/bin/python3)
  endif()
endif()
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

find_path(MLIR_INCLUDE_DIR mlir-c/IR.h HINTS /usr/lib/llvm-22/include)
if(NOT MLIR_INCLUDE_DIR)
  message(FATAL_ERROR "MLIR is missing. Run scripts/install-dependencies on Debian 12, or activate "
    "a conda environment made from environment.yml; see docs/install.md.")
endif()

# Only the code that reads IR is linked. The shared libraries would take 30 ms to load, and could
# clash with another LLVM in the process.
set(MLIR_LIBRARIES MLIRCAPIIR MLIRParser MLIRAsmParser MLIRBytecodeReader MLIRBytecodeWriter
  MLIRBytecodeOpInterface MLIRPass MLIRAnalysis MLIRIR MLIRSupport LLVMSupport LLVMDemangle)
get_filename_component(mlir_prefix ${MLIR_INCLUDE_DIR} DIRECTORY)
list(TRANSFORM MLIR_LIBRARIES REPLACE ".+" "${mlir_prefix}/lib/lib\\0.a")
if(TONGA_CONDA_PREFIX) # with a C++ runtime of its own, it needs nothing newer than glibc from its host
  list(APPEND MLIR_LIBRARIES -l:libstdc++.a)
  add_link_options(-static-libgcc LINKER:--gc-sections LINKER:--as-needed)
else()
  list(APPEND MLIR_LIBRARIES stdc++)
endif()
