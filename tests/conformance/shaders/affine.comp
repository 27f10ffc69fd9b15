// to[i] = scale * from[i] + phase, for i below n.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "abi.glsl"

layout(local_size_x = 64) in;
layout(push_constant, scalar) uniform Arguments { HEADER; Words from; Words to; uint n; uint scale; };

void main() {
  uint i = (uint(base_group) + gl_WorkGroupID.x) * 64 + gl_LocalInvocationID.x;
  if (i < n) to.at[i] = scale * from.at[i] + phase;
}
