// Any bytes as the text of a module.

#include <cstddef>
#include <cstdint>

#include "tests/fuzz/property.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kiln::fuzz::TrySource({reinterpret_cast<const char*>(data), size});
  return 0;
}
