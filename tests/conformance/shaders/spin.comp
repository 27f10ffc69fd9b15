// Runs until it is stopped, and then stores 1. After `limit` trips, unless that is 0, it stores 2.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "abi.glsl"

layout(local_size_x = 1) in;
layout(push_constant, scalar) uniform Arguments { HEADER; Words result; uint limit; };

void main() {
  for (uint trip = 0; limit == 0 || trip < limit; ++trip) {
    if (status.stop != 0) {
      result.at[0] = 1;
      return;
    }
  }
  result.at[0] = 2;
}
