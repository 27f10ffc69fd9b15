find_package(GTest CONFIG REQUIRED)

# Builds every test program. `make test` runs them through ctest.
add_custom_target(tests)

# kiln_test(NAME SOURCES ... LINK ...)
function(kiln_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  if(KILN_TSAN)
    target_link_libraries(${name} PRIVATE kiln_tsan_abseil)
  endif()
  kiln_precompile(${name} test)
  add_dependencies(tests ${name})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

add_subdirectory(unit)
add_subdirectory(conformance)
add_subdirectory(faults)
add_subdirectory(runtime)
add_subdirectory(tsan)
add_subdirectory(fuzz)
