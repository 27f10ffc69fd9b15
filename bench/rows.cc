#include "bench/rows.h"

#include <array>
#include <cmath>
#include <format>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

namespace kiln::bench {
namespace {

// Uniform in [0, 1).
std::vector<float> Random(size_t elements, unsigned seed) {
  std::mt19937 bits(seed);
  std::vector<float> values(elements);
  for (float& value : values) value = static_cast<float>(bits() >> 8) * 0x1p-24F;
  return values;
}

void RequireClose(size_t index, double actual, double expected) {
  if (std::abs(actual - expected) <= 1e-5 * std::abs(expected)) return;
  throw std::runtime_error(
      std::format("wrong result: element {} is {}, but should be {}", index, actual, expected));
}

Work Saxpy(const Client& client, size_t elements) {
  constexpr float kA = 1.5F;
  std::vector<float> x = Random(elements, 1);
  std::vector<float> y = Random(elements, 2);
  const Array<float> resident = client.Upload(std::span(y));
  return {.arguments = {{"a", kA}, {"x", client.Upload(std::span(x))}, {"y", resident}},
          .bytes = 3 * elements * sizeof(float),
          .verify = [resident, x = std::move(x), y = std::move(y)](int runs) {
            const std::vector<float> result = resident.Download();
            for (size_t i = 0; i < result.size(); ++i) {
              RequireClose(i, result[i], y[i] + (double{kA} * runs * x[i]));
            }
          }};
}

Work Total(const Client& client, size_t elements) {
  const std::vector<float> x = Random(elements, 3);
  const double expected = std::accumulate(x.begin(), x.end(), 0.0);
  const Array<float> sum = client.Zeros<float>({});
  return {.arguments = {{"x", client.Upload(std::span(x))}, {"sum", sum}},
          .bytes = elements * sizeof(float),
          .verify = [=](int /*runs*/) { RequireClose(0, sum.Download()[0], expected); }};
}

}  // namespace

std::span<const Row> Rows() {
  static constexpr auto kRows = std::to_array<Row>({{"saxpy", Saxpy}, {"total", Total}});
  return kRows;
}

}  // namespace kiln::bench
