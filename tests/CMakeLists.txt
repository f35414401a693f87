pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

# One Criterion binary for each stage.
foreach(stage support frontend penguin isel bircodegen sim runtime)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${stage}/*.c)
  if(sources)
    add_executable(test_${stage} ${sources})
    target_link_libraries(test_${stage} tonga_core Python3::Python PkgConfig::CRITERION)
    add_test(NAME ${stage} COMMAND test_${stage} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endforeach()
