cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Most of the time of compiling or linting a file goes on its headers, so a target is one unit.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

option(KILN_TESTS "Define the tests and benchmarks" ON)
option(KILN_FUZZ "Define the fuzzers and what they test, and nothing else" OFF)

# gRPC asks for this too, but late: the second configure would add -pthread and rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)

# Packaged abseil is built with NDEBUG, and its Mutex does not link from code built without it.
add_compile_definitions(NDEBUG)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# In a unity build GCC takes each file for a header, and objects to its anonymous types.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
include_directories("${PROJECT_SOURCE_DIR}")
include(cmake/helpers.cmake)

add_subdirectory(proto)
add_subdirectory(compiler)
if(KILN_FUZZ)
  add_subdirectory(tests/fuzz)
  return()
endif()
add_subdirectory(common)
add_subdirectory(backends)
add_subdirectory(daemon)
add_subdirectory(client)
include(cmake/install.cmake)
if(KILN_TESTS)
  enable_testing()
  add_subdirectory(tests EXCLUDE_FROM_ALL)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
