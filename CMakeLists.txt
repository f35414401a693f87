cmake_minimum_required(VERSION 3.25)
project(Tonga VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Contraction is off so that every host and SIMD path rounds alike.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
add_compile_definitions(_GNU_SOURCE)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_compile_options(-fsigned-char) # as on x86, so that every host reads text alike
endif()

option(TONGA_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TONGA_FUZZ "Build the libFuzzer targets, with sanitizers; needs clang" OFF)
if(TONGA_FUZZ)
  set(TONGA_SANITIZE ON)
  add_compile_options(-fsanitize=fuzzer-no-link -D__SANITIZE_ADDRESS__)
endif()
if(TONGA_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/embed.cmake)
include(cmake/dependencies.cmake)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS
  support/*.c frontend/*.c penguin/*.c isel/*.c bircodegen/*.c sim/*.c runtime/*.c)
file(GLOB CLI_SOURCES CONFIGURE_DEPENDS runtime/cli/*.c)
list(REMOVE_ITEM SOURCES ${CLI_SOURCES} ${PROJECT_SOURCE_DIR}/runtime/python/tables.c)
set_property(SOURCE runtime/api.c PROPERTY COMPILE_DEFINITIONS TONGA_VERSION="${PROJECT_VERSION}")
add_library(tonga_core STATIC ${SOURCES})
include(penguin/python/python.cmake)
embed_package(tonga_core NKI_MODULES ${PROJECT_SOURCE_DIR} nki)
include(runtime/report/page/page.cmake)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The simulator chooses among these at run time.
  set_source_files_properties(sim/machine/simd/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(sim/machine/simd/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512f")
endif()
embed_files(tonga_core frontend_scripts ${PROJECT_SOURCE_DIR}/frontend convert_model.py
  partition.py)
target_include_directories(tonga_core PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(tonga_core SYSTEM PUBLIC ${MLIR_INCLUDE_DIR} ${Python3_INCLUDE_DIRS})
target_link_libraries(tonga_core PUBLIC
  PkgConfig::LIBRARIES ${MLIR_LIBRARIES} Threads::Threads m ${CMAKE_DL_LIBS})

include(runtime/python/package.cmake)
if(SKBUILD)
  return() # a wheel holds nothing else, so its Python needs no libpython
endif()
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter Development.Embed)

# The library leaves CPython's symbols to its host, which may be a running Python.
add_library(tonga_library SHARED $<TARGET_OBJECTS:tonga_core>)
target_link_libraries(tonga_library PRIVATE tonga_core)
target_link_options(tonga_library PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tonga_library PROPERTIES OUTPUT_NAME tonga VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR} PUBLIC_HEADER runtime/tonga.h INSTALL_RPATH_USE_LINK_PATH ON)

add_executable(tonga ${CLI_SOURCES})
target_link_libraries(tonga tonga_core Python3::Python)
set_target_properties(tonga PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

include(cmake/install.cmake)

# Users build the C examples against an installed Tonga; here they are only compiled and linted.
file(GLOB EXAMPLE_SOURCES CONFIGURE_DEPENDS examples/*/*.c)
add_library(examples OBJECT EXCLUDE_FROM_ALL ${EXAMPLE_SOURCES})
target_include_directories(examples PRIVATE runtime)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
