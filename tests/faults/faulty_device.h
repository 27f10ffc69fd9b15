// Real devices that are wrapped so as to fail when told to. No driver is ever harmed.
//
// A test gives its orders as files in a folder, named ORDER.DEVICE:
//
//   lose              the device is lost as its next batch ends
//   lose-allocating   it is lost at its next allocation
//   lose-loading      it is lost as its next program is loaded
//   exhaust           its next allocation finds no memory
//   corrupt           a bit of its next download is flipped
//   hang-loading      loading a program takes until the file is removed
//   hang-finishing    so does finishing a batch
//   hang-opening      so does reopening the device
//   fail-opening      reopening it fails until the file is removed
//
// The file of an order that happens once is removed when it does.
#pragma once

#include <string>

#include "backends/discover.h"

namespace kiln {

// The first device is opened `devices` times, as if the machine had so many GPUs: whatever it is,
// they are called vulkan:0, vulkan:1 and so on.
absl::StatusOr<backend::Discovery> DiscoverFaulty(const backend::DiscoverOptions& options,
                                                  const std::string& folder, int devices);

}  // namespace kiln
