#pragma once

#include <string>

namespace kiln::backend::cpu {

// What the processor says of itself.
struct Processor {
  std::string model;
  // Differs between processors that cannot run each other's code.
  std::string features;
  // How many f32 values fill a vector register.
  int lanes = 0;
};

Processor InspectProcessor();

}  // namespace kiln::backend::cpu
