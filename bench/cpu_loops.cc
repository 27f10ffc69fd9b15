// The loops of the CPU's benchmark in C++. cpu_sides.py compiles them twice: as they are, and with
// SIMD defined as `simd`, which lets the compiler reorder the sums in order to vectorise them.
#include <algorithm>
#include <cmath>
#include <cstdint>

#ifndef SIMD
#define SIMD
#define SUM_IN_LANES
#else
#define SUM_IN_LANES _Pragma("omp simd reduction(+ : ax, ay, az)")
#endif

namespace {

struct Vec {
  float x, y, z;
};

float EscapeTime(float x, float y, float cx, float cy, int limit) {
  int count = 0;
  for (; count < limit && x * x + y * y < 256; ++count) {
    const float next = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = next;
  }
  if (count == limit) return -1;
  return std::max(count + 3 - std::log2(std::log2(x * x + y * y)), 0.0f);
}

}  // namespace

extern "C" {

void Saxpy(float a, const float* __restrict x, float* __restrict y, int n) {
#pragma omp parallel for SIMD
  for (int i = 0; i < n; ++i) y[i] += a * x[i];
}

void Total(const float* x, float* y, int n) {
  float sum = 0;
#pragma omp parallel for SIMD reduction(+ : sum)
  for (int i = 0; i < n; ++i) sum += x[i];
  *y = sum;
}

void Stencil(const float* __restrict x, float* __restrict y, int h, int w) {
#pragma omp parallel for
  for (int r = 1; r < h - 1; ++r) {
    for (int i = r * w + 1; i < r * w + w - 1; ++i) {
      y[i] = 0.2f * (x[i] + x[i - w] + x[i + w] + x[i - 1] + x[i + 1]);
    }
  }
}

void Kick(float dt, const float* mass, const Vec* position, Vec* velocity, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; ++i) {
    const Vec here = position[i];
    float ax = 0, ay = 0, az = 0;
    SUM_IN_LANES
    for (int j = 0; j < n; ++j) {
      const float dx = position[j].x - here.x;
      const float dy = position[j].y - here.y;
      const float dz = position[j].z - here.z;
      const float nearness = 1 / std::sqrt(dx * dx + dy * dy + dz * dz + 0.05f * 0.05f);
      const float pull = mass[j] * nearness * nearness * nearness;
      ax += pull * dx;
      ay += pull * dy;
      az += pull * dz;
    }
    velocity[i].x += dt * ax;
    velocity[i].y += dt * ay;
    velocity[i].z += dt * az;
  }
}

void Draw(float cx, float cy, int limit, uint8_t* frame, int h, int w) {
  const float pixel = 3.4f / w;
#pragma omp parallel for schedule(dynamic)
  for (int row = 0; row < h; ++row) {
    for (int column = 0; column < w; ++column) {
      float colour[3] = {};
      for (int sample = 0; sample < 4; ++sample) {
        const float x = (column + 0.25f + 0.5f * (sample % 2) - 0.5f * w) * pixel;
        const float y = (0.5f * h - row - 0.25f - 0.5f * (sample / 2)) * pixel;
        const float time = EscapeTime(x, y, cx, cy, limit);
        if (time < 0) continue;
        const float glow = 1 - std::exp(-0.08f * time);
        const float angle = 0.45f * std::sqrt(time) + 2.6f;
        for (int k = 0; k < 3; ++k) colour[k] += glow * (0.5f + 0.5f * std::cos(angle + 0.6f * k));
      }
      for (int k = 0; k < 3; ++k) frame[(row * w + column) * 3 + k] = std::rint(colour[k] * 63.75f);
    }
  }
}

}  // extern "C"
