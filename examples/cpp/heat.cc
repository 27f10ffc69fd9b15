// Kernels written in C++: heat spreads from the hot edge of a plate until it settles.
//
//   heat [ADDRESS]
//   heat --print      the same program as Kiln text

#include <kiln/dsl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

namespace {

using namespace kiln::dsl;  // NOLINT(google-build-using-namespace)

// Plain C++ runs while a kernel is traced: this loop leaves four loads and their sum.
Value<float> MeanAround(const In<float, 2>& u, const Index& r, const Index& c) {
  constexpr std::array<std::array<int, 2>, 4> kOffsets = {{{-1, 0}, {1, 0}, {0, -1}, {0, 1}}};
  Var<float> sum;
  for (const auto& [down, right] : kOffsets) sum += u(r + down, c + right);
  return sum / kOffsets.size();
}

void Sweep(const In<float, 2>& u, const Mut<float, 2>& next, const Mut<float, 0>& change) {
  next.HasShapeOf(u);
  Parallel({Range(1, u.shape(0) - 1), Range(1, u.shape(1) - 1)}, [&](Index r, Index c) {
    const Value<float> mean = MeanAround(u, r, c);
    next(r, c) = mean;
    UpdateMax(change(), Abs(mean - u(r, c)));
  });
}

// NOLINTBEGIN(bugprone-throwing-static-initialization): a mistake in a kernel stops the program.
const kiln::Kernel sweep("sweep", {"u", "next", "change"}, Sweep);

// The whole loop runs in the daemon.
const kiln::Graph settle("settle", {"u", "tolerance"}, [](Mut<float, 2> u, Value<float> tolerance) {
  const Local<float, 2> other(u.shape(0), u.shape(1));
  const Local<float, 0> change;
  Copy(u, other);
  For(Range(1, 100), [&](Index round) {
    For(50, [&](Index /*pair*/) {
      Fill(change, 0);
      sweep(u, other, change);
      sweep(other, u, change);
    });
    Emit("change", change());
    If(change() < tolerance, [&] { Return({{"sweeps", 100 * round}}); });
  });
  Assert(false, "the plate did not settle");
});
// NOLINTEND(bugprone-throwing-static-initialization)

void Run(std::string_view address) {
  constexpr int kSide = 33;
  std::vector<float> plate(kSide * kSide);
  std::fill_n(plate.begin(), kSide, 100.0F);

  const kiln::Client gpu(address);
  kiln::Array<float, 2> u = gpu.Upload(plate, {kSide, kSide});
  kiln::Stream stream = settle.Stream(gpu, u, 1e-4F);
  for (const kiln::Snapshot& s : stream) {
    std::cout << "largest change " << s.array.values<float>()[0] << '\n';
  }
  std::cout << "settled after " << stream.Finish()["sweeps"].values<int64_t>()[0] << " sweeps\n";
  // By symmetry, a quarter of the hot edge's temperature.
  std::cout.precision(3);
  std::cout << "the middle is at " << u.Download()[kSide * kSide / 2] << " degrees\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view argument = argc > 1 ? argv[1] : kiln::kDefaultAddress;
  if (argument == "--print") {
    std::cout << settle.text();
  } else {
    Run(argument);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
