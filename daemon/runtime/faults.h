// The words for what went wrong at a site of a plan or of its kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "compiler/ir/ir.h"
#include "daemon/runtime/programs.h"

namespace kiln::daemon {

// The site's pieces of text, with a value between each two.
std::string Interleave(const ir::Site& site, absl::FunctionRef<ir::Scalar(size_t)> value);

// `file:line:column: ` for a kRequire in a call that the entry makes, and otherwise nothing.
std::string PlaceOfCall(const Module& module, const ir::Plan& plan, const ir::Site& site);

// The error for a failed kCheck or kAssert.
absl::Status DescribeFault(const Module& module, const ir::Plan& plan, const ir::Site& site,
                           int64_t index, int64_t extent);

// The label `kind` of kiln_faults_total.
const char* KindOfFault(const ir::Site& site);

// Why an array is marked that a run of `entry` was to write.
std::string MarkOfFailure(std::string_view entry, const absl::Status& status);

v1::ErrorInfo InfoOf(const absl::Status& status);

}  // namespace kiln::daemon
