# Only parts of LLVM that Kiln leaves out need it.
set(CMAKE_DISABLE_FIND_PACKAGE_LibXml2 ON)
find_package(LLVM 21.1 CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED)

# All of LLVM that Kiln uses. Lavapipe loads an LLVM of its own, so this one is linked statically and
# hidden. That takes long, so it is done once, for a library that programs load when they need it.
add_library(kiln_jit MODULE jit/compile.cc jit/link.cc)
set_target_properties(kiln_jit PROPERTIES
  OUTPUT_NAME kiln-jit LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kiln"
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/jit/exports.map")
llvm_map_components_to_libnames(llvm_libraries asmparser nativecodegen orcjit passes)
target_include_directories(kiln_jit SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(kiln_jit PRIVATE absl::statusor ${llvm_libraries})
target_link_options(kiln_jit PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/jit/exports.map" LINKER:--gc-sections)
# LLVM's inline functions change under a sanitizer, and would no longer suit its libraries.
target_compile_options(kiln_jit PRIVATE -fno-sanitize=all)

kiln_library(kiln_cpu
  SOURCES device.cc executor.cc memory.cc pipeline.cc processor.cc queue.cc thread.cc
  LINK kiln_codegen kiln_device_parts TBB::tbb)
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/kiln/llvm_version.h"
     CONTENT "#pragma once\n#define KILN_LLVM_VERSION \"${LLVM_PACKAGE_VERSION}\"\n")
target_include_directories(kiln_cpu PRIVATE "${PROJECT_BINARY_DIR}/generated")
add_dependencies(kiln_cpu kiln_jit)
