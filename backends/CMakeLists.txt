find_package(Vulkan 1.3 REQUIRED)
find_path(KILN_VMA_INCLUDE_DIR vk_mem_alloc.h PATH_SUFFIXES vma REQUIRED)

# What every kind of device is made of.
kiln_library(kiln_device_parts
  SOURCES buffer_pool.cc clock_keeper.cc host.cc housekeeper.cc ordering.cc probe.cc reports.cc
          uuid.cc
  LINK kiln_ir absl::any_invocable absl::cleanup absl::cord absl::inlined_vector absl::log
       ${CMAKE_DL_LIBS})
kiln_shader(kiln_device_parts backends/probe.comp)
kiln_shader(kiln_device_parts backends/stop_probe.comp)
kiln_embed(kiln_device_parts backends/probe.wgsl)

kiln_library(kiln_backends
  SOURCES diagnosis.cc discover.cc
          vulkan/capabilities.cc vulkan/command_buffer.cc vulkan/context.cc
          vulkan/device.cc vulkan/frame.cc vulkan/instance.cc vulkan/memory.cc
          vulkan/pipeline.cc vulkan/queues.cc vulkan/recordings.cc vulkan/script.cc
          vulkan/stop_flag.cc vulkan/vma.cc
  LINK kiln_device_parts absl::synchronization Vulkan::Vulkan)
target_include_directories(kiln_backends SYSTEM PRIVATE "${KILN_VMA_INCLUDE_DIR}")
set_source_files_properties(vulkan/vma.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Programs look for these in ../lib/kiln, so that no path of the build machine is compiled in.
set(bundled "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kiln")
file(MAKE_DIRECTORY "${bundled}")
if(EXISTS "${KILN_LAVAPIPE_ICD}")
  file(READ "${KILN_LAVAPIPE_ICD}" manifest)
  string(JSON library GET "${manifest}" ICD library_path)
  file(CREATE_LINK "${library}" "${bundled}/libvulkan_lvp.so" SYMBOLIC)
endif()
find_path(KILN_VULKAN_LAYERS VkLayer_khronos_validation.json
  PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES share/vulkan/explicit_layer.d NO_DEFAULT_PATH)
if(KILN_VULKAN_LAYERS)
  file(CREATE_LINK "${KILN_VULKAN_LAYERS}" "${bundled}/layers" SYMBOLIC)
endif()

if(KILN_CPU)
  add_subdirectory(cpu)
  target_link_libraries(kiln_backends PUBLIC kiln_cpu)
endif()
if(KILN_WEBGPU)
  add_subdirectory(webgpu)
  target_link_libraries(kiln_backends PUBLIC kiln_webgpu)
endif()
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/kiln/options.h"
     CONTENT "#pragma once\n#cmakedefine01 KILN_CPU\n#cmakedefine01 KILN_WEBGPU\n")
target_include_directories(kiln_backends PUBLIC "${PROJECT_BINARY_DIR}/generated")
