#version 460
#extension GL_EXT_bfloat16 : require
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_atomic_float : require
#extension GL_EXT_shader_atomic_int64 : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_subgroup_extended_types_float16 : require
#extension GL_EXT_shader_subgroup_extended_types_int8 : require
#extension GL_EXT_shader_subgroup_extended_types_int16 : require
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
#extension GL_EXT_shared_memory_block : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(buffer_reference, scalar, buffer_reference_align = 8) volatile buffer Status {
  uint stop;
  uint fault_site;
  uint fault_tag;
  uint print_words;
  int64_t fault_index;
  int64_t fault_extent;
  uint64_t prints[];
};

uint mul_hi(uint a, uint b) {
  uint high, low;
  umulExtended(a, b, high, low);
  return high;
}

void fault(Status status, uint tag, uint site, int64_t index, int64_t extent) {
  if (status.fault_site == 0u && atomicCompSwap(status.fault_site, 0u, site + 1u) == 0u) {
    status.fault_tag = tag;
    status.fault_index = index;
    status.fault_extent = extent;
    status.stop = 1u;
  }
}

// Gives the place for a record's values, or 0 if it does not fit.
uint begin_print(Status status, uint tag, uint site, uint values, uint capacity) {
  if (status.print_words > capacity) return 0u;
  uint at = atomicAdd(status.print_words, values + 1u);
  if (at + values >= capacity) return 0u;
  status.prints[at] = packUint2x32(uvec2(site + 1u, tag));
  return at + 1u;
}
