// Takes `trips` steps of a recurrence that a compiler cannot fold, and stores how many it took.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_scalar_block_layout : require

layout(local_size_x = 1) in;

layout(buffer_reference, scalar, buffer_reference_align = 4) buffer Result {
  uint count;
  uint state;
};

layout(push_constant, scalar) uniform Arguments {
  uint header[6];
  Result result;
  uint trips;
};

void main() {
  uint count = 0;
  uint state = trips;
  for (uint i = 0; i < trips; ++i) {
    state = (state ^ (state >> 7)) * 2654435761u + 1;
    // Never false, but only running the loop shows that.
    if (state != 0) ++count;
  }
  result.count = count;
  result.state = state;
}
