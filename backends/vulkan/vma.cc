// Vulkan Memory Allocator is a header, whose code is compiled here.
#define VMA_IMPLEMENTATION
#include <vk_mem_alloc.h>
