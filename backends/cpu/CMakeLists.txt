find_package(LLVM 21.1 CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED)

# All of LLVM that Kiln uses. Lavapipe loads an LLVM of its own, so this one is linked statically and
# hidden; and that takes long, so it is done once, for a library that the programs share.
add_library(kiln_jit SHARED jit/compile.cc jit/link.cc)
set_target_properties(kiln_jit PROPERTIES
  OUTPUT_NAME kiln-jit LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kiln"
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/jit/exports.map")
llvm_map_components_to_libnames(llvm_libraries asmparser nativecodegen orcjit passes)
target_include_directories(kiln_jit SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(kiln_jit PUBLIC absl::statusor PRIVATE ${llvm_libraries})
target_link_options(kiln_jit PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/jit/exports.map" LINKER:--gc-sections)
# For the libraries that LLVM needs in turn.
target_link_options(kiln_jit INTERFACE "LINKER:-rpath-link,${LLVM_LIBRARY_DIR}")
# LLVM's inline functions change under a sanitizer, and would no longer suit its libraries.
target_compile_options(kiln_jit PRIVATE -fno-sanitize=all)

kiln_library(kiln_cpu
  SOURCES device.cc executor.cc memory.cc pipeline.cc queue.cc thread.cc
  LINK kiln_codegen kiln_device_parts kiln_jit TBB::tbb)
