// The loops of the CPU's benchmark in OpenCL. But for the sum, a work-item takes one iteration.

kernel void saxpy(float a, global const float* restrict x, global float* restrict y, int n) {
  const size_t i = get_global_id(0);
  y[i] += a * x[i];
}

// As suits a CPU, each work-item adds up one stretch of x, in vectors.
kernel void total(global const float* x, global float* y, int n) {
  const int size = n / get_global_size(0);
  global const float* stretch = x + get_global_id(0) * size;
  float16 lanes = 0;
  for (int i = 0; i < size / 16; ++i) lanes += vload16(i, stretch);
  const float8 eight = lanes.lo + lanes.hi;
  float sum = dot(eight.lo + eight.hi, (float4)1);
  for (int i = size / 16 * 16; i < size; ++i) sum += stretch[i];
  y[get_global_id(0)] = sum;
}

kernel void stencil(global const float* restrict x, global float* restrict y, int h, int w) {
  const size_t r = get_global_id(1), c = get_global_id(0), i = r * w + c;
  if (r == 0 || c == 0 || r == h - 1 || c == w - 1) return;
  y[i] = 0.2f * (x[i] + x[i - w] + x[i + w] + x[i - 1] + x[i + 1]);
}

kernel void kick(float dt, global const float* mass, global const float* position,
                 global float* velocity, int n) {
  const size_t i = get_global_id(0);
  const float3 here = vload3(i, position);
  float3 acceleration = 0;
  for (int j = 0; j < n; ++j) {
    const float3 d = vload3(j, position) - here;
    const float nearness = rsqrt(dot(d, d) + 0.05f * 0.05f);
    acceleration += mass[j] * nearness * nearness * nearness * d;
  }
  vstore3(vload3(i, velocity) + dt * acceleration, i, velocity);
}

float escape_time(float x, float y, float cx, float cy, int limit) {
  int count = 0;
  for (; count < limit && x * x + y * y < 256; ++count) {
    const float next = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = next;
  }
  if (count == limit) return -1;
  return fmax(count + 3 - log2(log2(x * x + y * y)), 0.0f);
}

kernel void draw(float cx, float cy, int limit, global uchar* frame, int h, int w) {
  const int row = get_global_id(1), column = get_global_id(0);
  const float pixel = 3.4f / w;
  float3 colour = 0;
  for (int sample = 0; sample < 4; ++sample) {
    const float x = (column + 0.25f + 0.5f * (sample % 2) - 0.5f * w) * pixel;
    const float y = (0.5f * h - row - 0.25f - 0.5f * (sample / 2)) * pixel;
    const float time = escape_time(x, y, cx, cy, limit);
    if (time < 0) continue;
    const float3 angles = 0.45f * sqrt(time) + 2.6f + (float3)(0.0f, 0.6f, 1.2f);
    colour += (1 - exp(-0.08f * time)) * (0.5f + 0.5f * cos(angles));
  }
  vstore3(convert_uchar3_rte(colour * 63.75f), row * w + column, frame);
}
