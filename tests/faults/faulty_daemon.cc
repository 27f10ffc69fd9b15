// kilnd on $KILN_FAULTS_DEVICES faulty devices, which take their orders from the folder
// $KILN_FAULTS.

#include <cstdlib>
#include <string>

#include "daemon/main.h"
#include "tests/faults/faulty_device.h"

namespace {

std::string Variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return value != nullptr ? value : otherwise;
}

}  // namespace

int main(int argc, char** argv) {
  return kiln::daemon::Main(argc, argv, [](const kiln::backend::DiscoverOptions& options) {
    return kiln::DiscoverFaulty(options, Variable("KILN_FAULTS", "."),
                                std::stoi(Variable("KILN_FAULTS_DEVICES", "1")));
  });
}
