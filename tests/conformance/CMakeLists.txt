kiln_test(device_test
  SOURCES clock_keeper_test.cc device_test.cc discover_test.cc features_test.cc fixture.cc
          kernel_test.cc ordering_test.cc replay_test.cc vulkan_test.cc
  LINK kiln_backends kiln_codegen)
if(KILN_CPU)
  target_sources(device_test PRIVATE cpu_test.cc)
endif()
if(KILN_WEBGPU)
  target_sources(device_test PRIVATE webgpu_test.cc)
  # So that it can make wgpu fail in earnest, with no harm to the device beneath.
  target_link_options(device_test PRIVATE
    LINKER:--wrap=wgpuDeviceCreateBuffer,--wrap=wgpuDeviceCreateShaderModule
    LINKER:--wrap=wgpuDeviceGetQueue,--wrap=wgpuQueueSubmit)
endif()
foreach(shader atomics essentials floats tiles)
  kiln_shader(device_test tests/conformance/shaders/${shader}.comp)
endforeach()
# vulkan_test.cc stands between the backend and these, to stage failures that harm no device.
target_link_options(device_test PRIVATE
  LINKER:--wrap=vkAllocateMemory,--wrap=vkCmdPipelineBarrier2,--wrap=vkCreatePipelineCache
  LINKER:--wrap=vkGetPhysicalDeviceFeatures2,--wrap=vkGetPhysicalDeviceMemoryProperties
  LINKER:--wrap=vkFreeMemory,--wrap=vkGetSemaphoreCounterValue,--wrap=vkQueueSubmit2,--wrap=vkWaitSemaphores)

add_executable(parse_tool parse_tool.cc)
target_link_libraries(parse_tool PRIVATE kiln_lang)
kiln_precompile(parse_tool proto)
add_dependencies(tests parse_tool)
