// Under ThreadSanitizer the headers of abseil and protobuf change their types' layout, and would no
// longer agree with the packaged libraries. This keeps them from knowing.
#pragma once
#pragma GCC system_header

#include_next <absl/base/config.h>

#undef ABSL_HAVE_THREAD_SANITIZER
