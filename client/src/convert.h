// The steps of `HostArray::ConvertTo`, for arrays that come in pieces.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/dtype.h"

namespace kiln::internal {

void RequireConvertible(Dtype from, Dtype to);

// `first` is the position of the first element in its array, for the message if one does not fit.
void ConvertElements(std::span<const std::byte> source, Dtype from, std::byte* destination,
                     Dtype to, uint64_t first);

}  // namespace kiln::internal
