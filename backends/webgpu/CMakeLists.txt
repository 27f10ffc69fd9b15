find_path(KILN_WGPU_INCLUDE_DIR wgpu.h PATH_SUFFIXES webgpu REQUIRED)
find_library(KILN_WGPU_LIBRARY wgpu_native REQUIRED)

kiln_library(kiln_webgpu
  SOURCES adapters.cc context.cc device.cc encoder.cc frame.cc panic.cc pipeline.cc queue.cc
  LINK kiln_codegen kiln_device_parts "${KILN_WGPU_LIBRARY}")
target_include_directories(kiln_webgpu SYSTEM PUBLIC "${KILN_WGPU_INCLUDE_DIR}")
kiln_embed(kiln_webgpu backends/webgpu/merge.wgsl)
configure_file(lavapipe.json "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kiln/lavapipe.json" COPYONLY)
install(FILES lavapipe.json DESTINATION lib/kiln)
