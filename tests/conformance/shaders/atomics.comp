// Each of 64 threads adds to an i64 and an f32 in shared memory, and then adds those to `data`.
#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_atomic_float : require
#extension GL_EXT_shader_atomic_int64 : require
#include "abi.glsl"

layout(local_size_x = 64) in;
layout(buffer_reference, scalar, buffer_reference_align = 8) buffer Data { int64_t wide; float real; };
layout(push_constant, scalar) uniform Arguments { HEADER; Data data; };

shared int64_t shared_wide;
shared float shared_real;

void main() {
  if (gl_LocalInvocationIndex == 0) {
    shared_wide = 0;
    shared_real = 0;
  }
  barrier();
  atomicAdd(shared_wide, 1l << 32);
  atomicAdd(shared_real, 0.5);
  barrier();
  atomicAdd(data.wide, shared_wide);
  atomicAdd(data.real, shared_real);
}
