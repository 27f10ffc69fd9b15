// Looks at the stop flag up to `limit` times, and stores how often it found it clear.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_scalar_block_layout : require

layout(local_size_x = 1) in;

layout(buffer_reference, scalar, buffer_reference_align = 8) volatile buffer Status { uint stop; };
layout(buffer_reference, scalar, buffer_reference_align = 4) buffer Result { uint count; };

layout(push_constant, scalar) uniform Arguments {
  Status status;
  uint header[4];
  Result result;
  uint limit;
};

void main() {
  uint count = 0;
  while (count < limit && status.stop == 0) ++count;
  result.count = count;
}
