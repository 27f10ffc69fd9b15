// Multiplies a square f16 tile of twos by one of threes.
#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#pragma use_vulkan_memory_model
#include "abi.glsl"

// The test sets both constants in the SPIR-V.
layout(local_size_x_id = 0, local_size_x = 1001) in;
layout(constant_id = 1) const uint N = 1002;
layout(buffer_reference, scalar, buffer_reference_align = 16) buffer Floats { float at[]; };
layout(push_constant, scalar) uniform Arguments { HEADER; Floats product; };

#define TILE(type, use) coopmat<type, gl_ScopeSubgroup, N, N, use>

void main() {
  coopMatStore(coopMatMulAdd(TILE(float16_t, gl_MatrixUseA)(2.0hf),
                             TILE(float16_t, gl_MatrixUseB)(3.0hf),
                             TILE(float, gl_MatrixUseAccumulator)(0.0)),
               product.at, 0, N, gl_CooperativeMatrixLayoutRowMajor);
}
