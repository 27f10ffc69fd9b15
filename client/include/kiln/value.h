// The arguments of a run.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "kiln/array.h"
#include "kiln/dtype.h"
#include "kiln/host_array.h"

namespace kiln {

// An array of the workspace by its name. Bound to an `out`, it is created if it is missing.
struct ArrayName {
  std::string name;
};

// Numbers with no dtype of their own, in row-major order. As with JSON, the daemon gives them the
// parameter's. They travel in the request, so this is for small arrays.
struct Literal {
  Shape shape;
  std::vector<Scalar> elements;
};

// One argument. A `HostArray` of any size is sent for the run, and comes back in the result if
// the run may write it. An `Array` or an `ArrayName` stays on the device.
class Argument {
 public:
  using Variant = std::variant<Scalar, Literal, HostArray, AnyArray, ArrayName>;

  // NOLINTBEGIN(google-explicit-constructor)
  template <typename T>
    requires std::is_arithmetic_v<T>
  Argument(T number) : variant_(ToScalar(number)) {}
  Argument(Scalar scalar) : variant_(scalar) {}
  Argument(Literal literal) : variant_(std::move(literal)) {}
  Argument(HostArray array) : variant_(std::move(array)) {}
  Argument(AnyArray array) : variant_(std::move(array)) {}
  Argument(ArrayName name) : variant_(std::move(name)) {}
  // NOLINTEND(google-explicit-constructor)

  const Variant& variant() const { return variant_; }

 private:
  Variant variant_;
};

// By parameter name: `{{"u", u}, {"tolerance", 1e-4f}}`.
using Arguments = std::vector<std::pair<std::string, Argument>>;

// Types and constants by name: `{{"T", kiln::Dtype::kF32}, {"TILE", 32}}`.
using Generic = std::variant<Dtype, bool, int64_t, double>;
using Generics = std::map<std::string, Generic>;

}  // namespace kiln
