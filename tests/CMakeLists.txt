pkg_check_modules(CRITERION IMPORTED_TARGET criterion)

add_library(emulated OBJECT EXCLUDE_FROM_ALL emulated.c)

# One Criterion binary for each stage.
set(stages support frontend penguin bircodegen sim runtime)
if(NOT CRITERION_FOUND)
  list(JOIN stages ", " names)
  message(NOTICE "Without Criterion, these unit tests in C are left out: ${names}")
endif()
foreach(stage ${stages})
  if(NOT CRITERION_FOUND)
    add_test(NAME ${stage} COMMAND false) # so that CTest lists it as not run
    set_tests_properties(${stage} PROPERTIES DISABLED ON)
    continue()
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${stage}/*.c)
  add_executable(test_${stage} ${sources})
  target_link_libraries(test_${stage} tonga_core Python3::Python PkgConfig::CRITERION)
  if(CMAKE_CROSSCOMPILING)
    target_link_libraries(test_${stage} emulated)
  endif()
  add_test(NAME ${stage} COMMAND test_${stage} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # A linker that collects unused sections takes the tests away, and Criterion then succeeds.
  set_tests_properties(${stage} PROPERTIES FAIL_REGULAR_EXPRESSION "Tested: 0 ")
endforeach()

add_executable(bench_calls bench/calls.c)
target_link_libraries(bench_calls tonga_core Python3::Python)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(bench_hide_avx512 OBJECT bench/hide_avx512.c) # for the linters; peers.py builds its own
endif()

# With TONGA_FUZZ these are fuzzers. Either way, they replay the inputs that are kept.
add_library(fuzz_mutator OBJECT fuzz/mutate.c)
target_link_libraries(fuzz_mutator PRIVATE tonga_core)
foreach(target stablehlo tensors bir target kernel reports device pjrt)
  add_executable(fuzz_${target} fuzz/${target}.c fuzz/fuzz.c
    $<IF:$<BOOL:${TONGA_FUZZ}>,$<TARGET_OBJECTS:fuzz_mutator>,fuzz/replay.c>)
  target_link_libraries(fuzz_${target} tonga_core Python3::Python)
  target_link_options(fuzz_${target} PRIVATE $<$<BOOL:${TONGA_FUZZ}>:-fsanitize=fuzzer>)
  file(GLOB inputs CONFIGURE_DEPENDS fuzz/inputs/${target}/*)
  add_test(NAME fuzz_${target} COMMAND fuzz_${target} ${inputs})
endforeach()

# One pytest run for each file, so that CTest can spread them over the processors.
file(GLOB python_tests CONFIGURE_DEPENDS */test_*.py)
list(FILTER python_tests EXCLUDE REGEX "/python/test_[a-z_]+[.]py$")
foreach(path ${python_tests})
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${path})
  add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${Python3_EXECUTABLE} -E -B -m pytest -q -p no:cacheprovider ${path})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TONGA=$<TARGET_FILE:tonga>)
endforeach()

# The Python package, as it lies in the build folder. A stock interpreter cannot load sanitized code.
if(NOT TONGA_SANITIZE)
  add_test(NAME python WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${Python3_EXECUTABLE} -B -m pytest -q -p no:cacheprovider tests/python)
  set_tests_properties(python PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()

# CPython keeps memory until the process ends.
if(TONGA_SANITIZE)
  get_property(all_tests DIRECTORY PROPERTY TESTS)
  set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT
    ASAN_OPTIONS=allocator_may_return_null=1:exitcode=99 UBSAN_OPTIONS=exitcode=99
    LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp:print_suppressions=0)
endif()
