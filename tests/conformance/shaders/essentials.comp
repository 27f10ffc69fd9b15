// Uses what every device has. `data` starts as {NaN, 0x04030201}.
#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#include "abi.glsl"

// SignedZeroInfNanPreserve, for 32 bits.
spirv_execution_mode(capabilities = [4466], 4461, 32);

layout(local_size_x = 128) in;
layout(buffer_reference, scalar, buffer_reference_align = 4) buffer Data {
  float nan;
  uint8_t bytes[2];
  uint16_t half_word;
  uint results[4];
};
layout(push_constant, scalar) uniform Arguments { HEADER; Data data; };

void main() {
  uint lanes = subgroupBallotBitCount(subgroupBallot(true));
  uint64_t sum = subgroupAdd(1ul << 32);
  uint neighbour = subgroupShuffle(gl_SubgroupInvocationID, 1);
  if (!subgroupAll(neighbour == 1) || gl_LocalInvocationIndex != 0) return;
  data.bytes[1] = data.bytes[0] + uint8_t(8);
  data.half_word += uint16_t(0x100);
  data.results = uint[](gl_SubgroupSize, lanes, uint(sum >> 32), uint(isnan(data.nan * 0.0)));
}
