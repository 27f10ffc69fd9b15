// counter ADDRESS: a C++ client that keeps a count on the device, for the tests of the proxy.
//
// It prints the name of its own workspace, and then answers each line with the count or an error:
//   new    starts from zero
//   add    adds 100, in as many pipelined launches
//   wait   waits for a launch that never ends

#include <cstdint>
#include <iostream>
#include <string>

#include "kiln/kiln.h"

namespace {

constexpr const char* kSource = R"(
kernel bump(x: mut [n]i32) { parallel i in 0..n { x[i] += 1; } }
graph spin(x: mut [n]i32) { bump(x); while true {} }
)";

void Serve(const kiln::Client& gpu) {
  const kiln::Module module = gpu.Compile(kSource);
  kiln::Array<int32_t> count = gpu.Zeros<int32_t>({1});
  std::cout << gpu.workspace() << '\n';
  for (std::string order; std::getline(std::cin, order);) {
    try {
      if (order == "new") count = gpu.Zeros<int32_t>({1});
      for (int i = 0; i < 100 && order == "add"; ++i) module.Launch("bump", {{"x", count}});
      if (order == "wait") module.Launch("spin", {{"x", count}}).Wait();
      const int32_t value = count.Download()[0];
      std::cout << value << '\n';
    } catch (const kiln::Error& error) {
      std::cout << error.reason() << ": " << error.what() << '\n';
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Serve(kiln::Client(argc > 1 ? argv[1] : kiln::kDefaultAddress));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
