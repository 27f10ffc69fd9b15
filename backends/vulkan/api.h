// Small helpers for Vulkan's C API.
#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace kiln::backend::vulkan {

// `action` completes "could not ...".
inline absl::Status Check(VkResult result, std::string_view action) {
  switch (result) {
    case VK_SUCCESS:
      return absl::OkStatus();
    case VK_ERROR_DEVICE_LOST:
      return absl::UnavailableError(absl::StrCat("could not ", action, ": the device was lost"));
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      return absl::ResourceExhaustedError(
          absl::StrCat("could not ", action, ": the driver is out of memory"));
    default:
      return absl::InternalError(absl::StrCat("could not ", action, ": VkResult ", result));
  }
}

// Calls a function that ends in a count and an array: once to count, once to fill in copies of
// `blank`.
template <typename T, typename Function, typename... Arguments>
std::vector<T> Enumerate(const T& blank, Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<T> items(count, blank);
  if (count > 0) function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

// Puts a structure at the head of a pNext chain.
template <typename Next, typename Structure>
void Prepend(Next*& chain, Structure& structure) {
  structure.pNext = const_cast<void*>(static_cast<const void*>(chain));
  chain = &structure;
}

}  // namespace kiln::backend::vulkan
