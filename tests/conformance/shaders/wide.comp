// Has more arguments than push constants hold, and copies its scalars to its second slot.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "abi.glsl"

layout(local_size_x = 100) in;
layout(buffer_reference, scalar, buffer_reference_align = 8) buffer Block {
  Words unused;
  Words to;
  uint scalars[100];
};
layout(push_constant, scalar) uniform Arguments { HEADER; Block block; };

void main() { block.to.at[gl_LocalInvocationID.x] = block.scalars[gl_LocalInvocationID.x]; }
