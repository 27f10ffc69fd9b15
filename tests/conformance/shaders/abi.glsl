// compiler/emit/abi.h, for the shaders of the tests.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

layout(buffer_reference, scalar, buffer_reference_align = 8) volatile buffer Status {
  uint stop;
  uint fault_site;
  uint fault_tag;
  uint print_words;
  int64_t fault_index;
  int64_t fault_extent;
  uint64_t prints[8192];
};

layout(buffer_reference, scalar, buffer_reference_align = 4) buffer Words { uint at[]; };

#define HEADER Status status; uint64_t base_group; uint tag; uint phase
