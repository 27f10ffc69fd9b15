#pragma once

#include "absl/functional/function_ref.h"

namespace kiln::backend::webgpu {

// wgpu-native answers some failures with a Rust panic, among them any of a submit or a wait, and so
// the loss of a device. The panic unwinds wgpu's own frames, which frees its locks, prints its
// cause to standard error and then calls abort(). This takes control back at that point, and
// returns false. Any other abort ends the process as usual.
//
// `call` is one call of wgpu's, and holds nothing that has a destructor. After a panic, what this
// thread releases to wgpu is leaked.
bool SurvivePanic(absl::FunctionRef<void()> call);

}  // namespace kiln::backend::webgpu
