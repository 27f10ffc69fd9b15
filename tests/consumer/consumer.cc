// Makes each kind of typed call on the daemon at argv[1]. It then makes two more for each line of
// its input.

#include <kiln/kiln.h>

#include <array>
#include <iostream>
#include <source_location>
#include <thread>

#define N 1000
#include "2 odd names.kiln.h"
static_assert(N == 1000);
#include "app/more.h"
#include "calls.kiln.h"

int OtherAnswer(const kiln::Client& gpu);

namespace {

using kiln::Array;
using std::vector;

void Expect(bool holds, std::source_location at = std::source_location::current()) {
  if (!holds) throw std::runtime_error("line " + std::to_string(at.line()) + " does not hold");
}

// Also requires the array's type to be exactly the one that is named.
template <typename T, size_t Rank = kiln::kAnyRank, std::same_as<Array<T, Rank>> Actual>
bool Is(const Actual& array, const vector<T>& values) {
  return array.Download() == values && (Rank == kiln::kAnyRank || array.shape().rank() == Rank);
}

bool Fails(std::string_view fragment, const std::function<void()>& call) {
  try {
    call();
  } catch (const kiln::Error& error) {
    std::cerr << error.what() << "\n";
    return error.message().find(fragment) != std::string::npos;
  }
  return false;
}

void Scalars(const kiln::Client& gpu) {
  const auto x = gpu.Upload(vector{1, 2});
  Expect(Is<int, 1>(calls::Affine(gpu, x), {3, 5}));
  Expect(Is<int, 1>(calls::Affine(gpu, x, size_t{10}), {11, 21}));
  Expect(Is<int, 1>(calls::Affine(gpu, x, {}, 0, true), {-2, -4}));
  Expect(Is<int, 0>(calls::EarlyDefault(gpu, {}, 1), {51}));
  Expect(Fails("shift", [&] { calls::Affine(gpu, x, 1, 256).Download(); }));
}

void Outputs(const kiln::Client& gpu) {
  const auto x = gpu.Upload(vector{1.F, 2.F});
  Array<float> y = gpu.Upload(vector{10.F, 20.F});
  Expect(calls::Saxpy(gpu, 2, x, y).Get().done.launches == 1);
  Expect(Is<float>(y, {12, 24}));

  auto mine = gpu.Zeros<float>({});
  std::optional<kiln::Future> future;
  Expect(calls::Pick(gpu, x, 1, {.y = mine, .future = &future}).name() == mine.name());
  Expect(future->Get().done.launches == 1 && Is<float, 0>(mine, {2}));

  const auto [ramp, twice] = calls::Ramp(gpu, gpu.Zeros<int64_t>({3}));
  Expect(Is<int64_t, 1>(ramp, {0, 1, 2}) && Is<int64_t, 1>(twice, {0, 2, 4}));
}

void Generics(const kiln::Client& gpu) {
  const auto x = gpu.Upload(vector{1, 2, 3, 4, 5, 6}, {2, 3});
  Expect(Is<int, 1>(calls::SumAlong(gpu, calls::Add(gpu, x, x)), {12, 30}));
  Expect(Is<int, 1>(calls::SumAlong(gpu, x, {.AXIS = 0}), {5, 7, 9}));
  Expect(Is<int>(calls::SumAlong(gpu, Array<int>(x)), {6, 15}));
  Expect(Is<double, 1>(calls::Filled(gpu, 0.1, 2), {0.1, 0.1}));
  Expect(Is<uint8_t, 1>(calls::Filled<uint8_t>(gpu, 9, 1), {9}));

  const auto halves = calls::Convert<kiln::Float16>(gpu, gpu.Upload(vector{3, 4}));
  const auto all = calls::Widen(gpu, halves);
  Expect(Is<float, 1>(all.wide, {3, 4}) && Is<double, 1>(all.real, {3, 4}));
  Expect(Is<int64_t, 1>(all.place, {0, 1}));
}

void Compounds(const kiln::Client& gpu) {
  const auto p = gpu.Upload(vector{1.F, 2.F}, {1, 2});
  Expect(Is<float, 2>(calls::Move(gpu, p, {{0, -1}, {1, 0}}, {-1.5, 9}), {-1.5, 101}));
  const auto same = gpu.Upload(vector{1.F, 0.F, 0.F, 1.F}, {2, 2});
  Expect(Is<float, 2>(calls::Move(gpu, p, same, std::array{0.F, 9.F}, {5, 5}), {6, 7}));
  Expect(Fails("one length", [&] { calls::Move(gpu, p, {{0, 1, 2}, {3}}, {0, 1}); }));
}

void Graphs(const kiln::Client& gpu) {
  const auto [doubled, kept, dropped] = calls::Positives(gpu, gpu.Upload(vector{-1.F, 3.F, 0.F}));
  Expect(Is<float, 1>(doubled, {-2, 6, 0}));
  Expect(kept.Download<float>() == vector{3.F} && dropped.Get<int64_t>() == 2);

  auto x = calls::Answer(gpu);
  vector<int> seen;
  std::string printed;
  const auto keep = [&](const std::string& line) { printed += line; };
  for (const kiln::Snapshot& s : calls::CountUp(gpu, x, 2, {.on_print = keep}))
    seen.push_back(s.array.values<int>()[0]);
  Expect(seen == vector{43, 44} && printed == "01");
}

void Names(const kiln::Client& gpu) {
  namespace odd = kiln_2_odd_names;
  const auto x = gpu.Upload(vector{1, 2});
  std::optional<kiln::Future> future;
  const auto both = odd::Delete(gpu, x, 1, 2, 3, 4, {.EOF_ = 8, .future = &future});
  Expect(Is<int, 1>(both.new_, {12, 14}) && Is<int, 0>(both.stop_, {8}));
  Expect(future->Get().prints == vector<std::string>{"?\?/ \" */ 2"});
  Expect(Is<int, 1>(odd::T(gpu, x), {1, 2}) && Is<int, 0>(odd::Kiln2(gpu), {2}));
  Expect(OtherAnswer(gpu) == 7 && Is<int, 0>(app::more::Answer(gpu), {7}));
}

void Failures(const kiln::Client& gpu) {
  const auto x = gpu.Zeros<float>({4});
  Expect(Fails("calls.kiln:9:", [&] { calls::Pick(gpu, x, 4).Download(); }));
  const Array<float> table = gpu.Zeros<float>({2, 2});
  Expect(Fails("x has 2 axes", [&] { calls::Pick(gpu, table, 0).Download(); }));
  Expect(Fails("rank is not 1", [&] { Array<float, 1>{table}.Download(); }));
  const std::chrono::milliseconds brief(50);
  Expect(Fails("deadline", [&] { calls::Forever(gpu, {.timeout = brief}).Wait(); }));
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const kiln::Client gpu(argv[1]);
  {
    vector<std::jthread> first_calls;
    for (int i = 0; i < 4; ++i) {
      first_calls.emplace_back([gpu] { Expect(Is<int, 0>(calls::Answer(gpu), {42})); });
    }
  }
  for (const auto test : {Scalars, Outputs, Generics, Compounds, Graphs, Names, Failures})
    test(gpu);
  std::cout << "all hold" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    auto x = calls::Answer(gpu);
    calls::CountUp(gpu, x, 1).Finish();
    std::cout << x.Download()[0] << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
