// Holds std/math.kiln to the bounds in docs/math.md, with libm's long double as the reference.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <limits>
#include <numbers>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "compiler/check/check.h"
#include "compiler/lang/parser.h"
#include "gtest/gtest.h"
#include "tests/unit/std/simulated_device.h"

namespace kiln::ir {
namespace {

using Real = long double;
using Point = std::array<double, 2>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

Real Reference(Op op, Real x, Real y) {
  // clang-format off
  switch (op) {
    case Op::kExp: return std::exp(x);
    case Op::kExp2: return std::exp2(x);
    case Op::kExpm1: return std::expm1(x);
    case Op::kLog: return std::log(x);
    case Op::kLog2: return std::log2(x);
    case Op::kLog10: return std::log10(x);
    case Op::kLog1p: return std::log1p(x);
    case Op::kPow: return std::pow(x, y);
    case Op::kCbrt: return std::cbrt(x);
    case Op::kHypot: return std::hypot(x, y);
    case Op::kFmod: return std::fmod(x, y);
    case Op::kSin: return std::sin(x);
    case Op::kCos: return std::cos(x);
    case Op::kTan: return std::tan(x);
    case Op::kAsin: return std::asin(x);
    case Op::kAcos: return std::acos(x);
    case Op::kAtan: return std::atan(x);
    case Op::kAtan2: return std::atan2(x, y);
    case Op::kSinh: return std::sinh(x);
    case Op::kCosh: return std::cosh(x);
    case Op::kTanh: return std::tanh(x);
    case Op::kAsinh: return std::asinh(x);
    case Op::kAcosh: return std::acosh(x);
    case Op::kAtanh: return std::atanh(x);
    case Op::kErf: return std::erf(x);
    default: return std::erfc(x);
  }
  // clang-format on
}

// Infinite if a special value is wrong. An overflow counts as the power of two past the largest
// number.
template <typename T>
double UlpError(Real got, Real exact, bool may_flush) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(got) || std::isnan(exact)) {
    return std::isnan(got) && std::isnan(exact) ? 0 : kInfinity;
  }
  if (std::signbit(got) != std::signbit(exact)) return kInfinity;
  if (exact == 0 || std::isinf(exact)) return got == exact ? 0 : kInfinity;
  const Real top = std::ldexp(Real{1}, Limits::max_exponent);
  got = std::min(std::abs(got), top);
  exact = std::min(std::abs(exact), top);
  if (may_flush && got == 0) got = std::min<Real>(exact, Limits::min());
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(got - exact), Limits::digits - 1 - exponent));
}

template <typename T>
std::vector<Point> Points(Op op, int samples) {
  using Limits = std::numeric_limits<T>;
  const bool binary = Info(op).form == Form::kBinary;
  std::vector<double> edges = {
      0,         Limits::denorm_min(), Limits::min(), 0.5, 1, 2, 3, Limits::max(),
      kInfinity, Limits::quiet_NaN()};
  if (!binary) {
    // Where a method changes or a result leaves the range, and the numbers of each type that lie
    // nearest to a multiple of pi / 2.
    edges.insert(edges.end(), {0.625,
                               4,
                               6,
                               10,
                               27,
                               88.72,
                               89.4,
                               100,
                               103.9,
                               128,
                               149,
                               709.78,
                               710.4,
                               745,
                               1024,
                               1074,
                               6400,
                               1.6e6,
                               1e9,
                               1e18,
                               std::numbers::pi / 2,
                               252.89820861816406,
                               0x1.f37c8ap95,
                               0x1.6ac5b262ca1ffp849});
    for (const double edge : std::vector(edges)) {
      for (const T side : {T{0}, Limits::infinity()})
        edges.push_back(std::nextafter(static_cast<T>(edge), side));
    }
  }
  for (const double edge : std::vector(edges)) edges.push_back(-edge);
  std::vector<Point> points;
  for (const double x : edges) {
    for (const double y : binary ? edges : std::vector{0.0}) points.push_back({x, y});
  }

  std::mt19937_64 random(static_cast<int>(op));
  const auto unit = [&] { return std::uniform_real_distribution<double>(-1, 1)(random); };
  const auto draw = [&] {
    const double u = unit();
    const double v = unit();
    const std::array choices = {u,
                                4 * u,
                                u * std::exp2(12 * v),
                                std::copysign(std::exp2(Limits::max_exponent * v), u),
                                1 + u * std::exp2(-Limits::digits * std::abs(v)),
                                u * Limits::max_exponent,
                                std::round(std::exp2(22 * std::abs(u))) * std::numbers::pi / 2};
    return static_cast<double>(static_cast<T>(choices[random() % choices.size()]));
  };
  for (int i = 0; i < samples; ++i) {
    Point point = {draw(), draw()};
    if (op == Op::kPow && i % 2 == 0) {
      // Results from all over the range.
      point[0] = std::abs(point[0]);
      point[1] = unit() * Limits::max_exponent / std::log2(point[0]);
    }
    points.push_back(point);
  }
  return points;
}

const v1::Module& Library() {
  static const v1::Module module = [] {
    const std::string source = ReadFile("compiler/std/math.kiln");
    lang::Diagnostics diagnostics;
    v1::Module parsed = lang::Parse(source, "math.kiln", diagnostics);
    EXPECT_EQ(absl::StrJoin(lang::Render(diagnostics, "math.kiln", source), "\n"), "");
    return parsed;
  }();
  return module;
}

Function Lower(Op op, DType dtype) {
  const std::vector parameters(Arity(Info(op).form), dtype);
  absl::StatusOr<Function> function =
      check::LowerFunction(Library(), absl::StrCat(Name(op), "_", Name(dtype)), parameters);
  EXPECT_EQ(function.status(), absl::OkStatus());
  return std::move(function).value_or(Function());
}

double Call(SimulatedDevice& device, Op op, DType dtype, const Point& point) {
  const std::array arguments = {Scalar::FromDouble(dtype, point[0]),
                                Scalar::FromDouble(dtype, point[1])};
  return device.Call(std::span(arguments).first(Arity(Info(op).form))).AsDouble();
}

double DocumentedBound(Op op, DType dtype) {
  const std::string page = ReadFile("docs/math.md");
  const size_t row = page.find(absl::StrCat("\n| `", Name(op), "` |"));
  const std::vector<std::string> cells = absl::StrSplit(page.substr(row), absl::MaxSplits('|', 4));
  return std::stod(cells[dtype == DType::kF32 ? 2 : 3]);
}

template <typename T>
void CheckBound(Op op, DType dtype) {
  const char* samples = std::getenv("KILN_MATH_SAMPLES");  // NOLINT(concurrency-mt-unsafe)
  const Function function = Lower(op, dtype);
  if (function.body.instructions.empty()) return;
  if (dtype == DType::kF32) {
    Walk(function.body, [&](const Instruction& instruction) {
      for (const Value result : instruction.results) {
        EXPECT_NE(function.types[result].dtype, DType::kF64) << Name(op) << " needs f64";
      }
    });
  }
  const std::vector<Point> points = Points<T>(op, samples == nullptr ? 500 : std::stoi(samples));
  for (const bool loose : {false, true}) {
    SimulatedDevice device(function, loose);
    const bool flushes = loose && dtype == DType::kF32;
    double worst = -1;
    std::string report;
    for (const Point& point : points) {
      const auto x = static_cast<T>(point[0]);
      const auto y = static_cast<T>(point[1]);
      const double got = Call(device, op, dtype, {x, y});
      double error = UlpError<T>(got, Reference(op, x, y), flushes);
      if (flushes) {
        const auto flush = [](T value) {
          return std::fpclassify(value) == FP_SUBNORMAL ? value * 0 : value;
        };
        error = std::min(error, UlpError<T>(flush(static_cast<T>(got)),
                                            Reference(op, flush(x), flush(y)), true));
      }
      if (error <= worst) continue;
      worst = error;
      report = absl::StrFormat("%s %s %s: %.2f ULP at (%.17g, %.17g), which gives %.17g", Name(op),
                               Name(dtype), loose ? "loose" : "IEEE", error, x, y, got);
    }
    EXPECT_LE(worst, DocumentedBound(op, dtype)) << report;
    if (samples != nullptr) std::cout << report << '\n';
  }
}

TEST(Math, StaysWithinTheDocumentedBounds) {
  if (std::numeric_limits<Real>::digits < 64) GTEST_SKIP() << "long double is no wider than double";
  for (const OpInfo& info : kOps) {
    if (!IsLibraryMath(info.op)) continue;
    CheckBound<float>(info.op, DType::kF32);
    CheckBound<double>(info.op, DType::kF64);
  }
}

TEST(Math, OnlySlowPathsBranch) {
  for (const OpInfo& info : kOps) {
    const Op op = info.op;
    if (!IsLibraryMath(op) || op == Op::kFmod || op == Op::kSin || op == Op::kCos || op == Op::kTan)
      continue;
    for (const DType dtype : {DType::kF32, DType::kF64}) {
      for (const Instruction& instruction : Lower(op, dtype).body.instructions) {
        ASSERT_TRUE(instruction.blocks.empty()) << info.name << " " << Name(dtype);
      }
    }
  }
}

TEST(Math, WholeResultsAreExact) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    for (const Op op : {Op::kPow, Op::kExp2, Op::kLog2, Op::kLog10, Op::kCbrt}) {
      const Function function = Lower(op, dtype);
      ASSERT_FALSE(function.body.instructions.empty());
      for (const bool loose : {false, true}) {
        SimulatedDevice device(function, loose);
        const auto expect = [&](Op tested, double x, double y, double result) {
          if (tested != op) return;
          EXPECT_EQ(Call(device, op, dtype, {x, y}), result)
              << Name(op) << " " << Name(dtype) << " of " << x << ", " << y;
        };
        for (int i = -100; i <= 100; ++i) {
          expect(Op::kExp2, i, 0, std::ldexp(1, i));
          expect(Op::kLog2, std::ldexp(1, i), 0, i);
          expect(Op::kCbrt, i * i * i, 0, i);
          for (int n = 0, power = 1; n <= 3; ++n, power *= i) expect(Op::kPow, i, n, power);
        }
        for (int n = 0; n <= 10; ++n) {
          expect(Op::kPow, 10, n, std::pow(10, n));
          expect(Op::kLog10, std::pow(10, n), 0, n);
        }
      }
    }
  }
}

}  // namespace
}  // namespace kiln::ir
