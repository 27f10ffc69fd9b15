// Blurs one bright pixel through the functions that the build generates from blur.kiln.
//
//   typed_blur [ADDRESS]

#include <kiln/kiln.h>

#include <cstdio>
#include <exception>
#include <vector>

#include "blur.kiln.h"

int main(int argc, char** argv) try {
  const kiln::Client gpu(argc > 1 ? argv[1] : kiln::kDefaultAddress);

  constexpr size_t kHeight = 48;
  constexpr size_t kWidth = 64;
  std::vector<float> pixels(kHeight * kWidth);
  pixels[kHeight / 2 * kWidth + kWidth / 2] = 100;
  const kiln::Array<float, 2> image = gpu.Upload(pixels, {kHeight, kWidth});

  // Both calls return at once, and the blurred image never leaves the device.
  const kiln::Array<float, 2> blurred = blur::Blur(gpu, image, 1.5F);
  const auto [total, peak] = blur::Measure(gpu, blurred);

  std::printf("total %.2f, peak %.2f\n", total.Download()[0], peak.Download()[0]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "typed_blur: %s\n", error.what());
  return 1;
}
