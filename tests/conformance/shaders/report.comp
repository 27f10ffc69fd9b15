// Prints `records` records of two values from site 1, then faults at site 0 if asked to.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "abi.glsl"

layout(local_size_x = 1) in;
layout(push_constant, scalar) uniform Arguments { HEADER; uint records; uint fault; };

void main() {
  for (uint i = 0; i < records; ++i) {
    uint at = atomicAdd(status.print_words, 3u);
    if (at + 3 > 8192) continue;
    status.prints[at] = uint64_t(tag) << 32 | 2ul;
    status.prints[at + 1] = i;
    status.prints[at + 2] = 0;
  }
  if (fault != 0 && atomicCompSwap(status.fault_site, 0u, 1u) == 0) {
    status.fault_tag = tag;
    status.fault_index = -5;
    status.fault_extent = 1l << 40;
    status.stop = 1;
  }
}
