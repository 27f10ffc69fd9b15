# Parsing other people's headers is most of the build, so sets of them are precompiled once: `base`
# (the standard library and abseil), `proto` (with protobuf), and on top of that `rpc` and `test`.
set(kiln_base_headers
    <algorithm> <filesystem> <functional> <map> <memory> <optional> <span> <string> <variant>
    <vector> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
    <absl/container/inlined_vector.h> <absl/status/statusor.h> <absl/strings/str_cat.h>
    <absl/strings/str_format.h> <absl/strings/str_join.h>)
set(kiln_proto_headers ${kiln_base_headers} <google/protobuf/struct.pb.h>)
set(kiln_rpc_headers ${kiln_proto_headers} <grpcpp/grpcpp.h>)
set(kiln_test_headers ${kiln_proto_headers} <gmock/gmock.h> <gtest/gtest.h>)

function(kiln_precompile target set)
  set(library protobuf::libprotobuf)
  if(set STREQUAL base)
    set(library absl::base)
  elseif(set STREQUAL test)
    list(APPEND library GTest::gmock)
  endif()
  target_link_libraries(${target} PRIVATE ${library})
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  if(NOT TARGET kiln_pch_${set})
    set(source "${PROJECT_BINARY_DIR}/pch/${set}.cc")
    file(CONFIGURE OUTPUT "${source}" CONTENT "")
    add_library(kiln_pch_${set} OBJECT EXCLUDE_FROM_ALL "${source}")
    target_link_libraries(kiln_pch_${set} PRIVATE ${library})
    target_precompile_headers(kiln_pch_${set} PRIVATE ${kiln_${set}_headers})
  endif()
  target_precompile_headers(${target} REUSE_FROM kiln_pch_${set})
endfunction()
# A precompiled header serves only code built with the same flags, and CMake would give
# executables -fPIE. ccache needs the other flag to see through one.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE -fPIC)
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()

# kiln_library(NAME [PRECOMPILE set] SOURCES ... LINK ...): a static library.
function(kiln_library name)
  cmake_parse_arguments(arg "" PRECOMPILE "SOURCES;LINK" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_LINK})
  if(NOT arg_PRECOMPILE)
    set(arg_PRECOMPILE base)
  endif()
  kiln_precompile(${name} ${arg_PRECOMPILE})
endfunction()

# kiln_embed(TARGET FILE): `#include "FILE.inc"` is then the file's text as a string literal.
function(kiln_embed target file)
  file(READ "${PROJECT_SOURCE_DIR}/${file}" text)
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/embedded/${file}.inc"
       CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${file}")
  target_include_directories(${target} PRIVATE "${PROJECT_BINARY_DIR}/embedded")
endfunction()

# kiln_shader(TARGET FILE): `#include "FILE.inc"` is then the words of that GLSL file's SPIR-V.
find_program(KILN_GLSLANG glslang REQUIRED)
function(kiln_shader target file)
  set(output "${PROJECT_BINARY_DIR}/embedded/${file}.inc")
  cmake_path(GET output PARENT_PATH directory)
  file(MAKE_DIRECTORY "${directory}")
  add_custom_command(OUTPUT "${output}" DEPENDS "${PROJECT_SOURCE_DIR}/${file}"
    COMMAND "${KILN_GLSLANG}" --quiet --target-env vulkan1.3 -x -o "${output}"
            --depfile "${output}.d" "${PROJECT_SOURCE_DIR}/${file}"
    DEPFILE "${output}.d" VERBATIM)
  target_sources(${target} PRIVATE "${output}")
  target_include_directories(${target} PRIVATE "${PROJECT_BINARY_DIR}/embedded")
endfunction()
