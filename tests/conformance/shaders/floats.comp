// Adds 1 to data[0] in f16, and to data[1] in f64, and stores how much each grew.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "abi.glsl"

layout(local_size_x = 1) in;
layout(push_constant, scalar) uniform Arguments { HEADER; Words data; };

void main() {
  precise float16_t narrow = float16_t(data.at[0]) + 1.0hf;
  precise double wide = double(data.at[1]) + 1.0lf;
  data.at[0] = uint(narrow) - data.at[0];
  data.at[1] = uint(wide) - data.at[1];
}
