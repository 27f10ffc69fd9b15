kiln_test(device_test
  SOURCES clock_keeper_test.cc device_test.cc discover_test.cc fixture.cc kernel_test.cc
          ordering_test.cc replay_test.cc vulkan_test.cc
  LINK kiln_backends)
foreach(shader affine atomics essentials floats report spin tiles wide)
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
