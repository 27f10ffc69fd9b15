// From wire IR to plans. Every module passed here has passed `lang::ValidateModule`. All of it is
// safe to call from any thread.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/target.h"
#include "compiler/lang/diagnostic.h"
#include "kiln/v1/ir.pb.h"
#include "kiln/v1/signature.pb.h"

namespace kiln::check {

// Checks all that can be checked with no arguments at hand, and gives the signatures of the
// kernels and graphs.
std::vector<v1::Signature> CheckModule(const v1::Module& module, lang::Diagnostics& diagnostics);

// The same for a module that is to be a file of the standard library.
std::vector<v1::Signature> CheckLibraryFile(v1::Module module, lang::Diagnostics& diagnostics);

// The name is `std.NAME`. Wherever an entry is named, one of the standard library's will do.
bool IsLibraryName(std::string_view entry);
// In order of name.
std::vector<v1::Signature> LibrarySignatures();
// The module that holds the entry's text: `module` itself, or a file of the library.
const v1::Module& ModuleOf(const v1::Module* module, std::string_view entry);

// The signature called `name`, or the only one if `name` is empty. Otherwise the error lists the
// choices.
absl::StatusOr<const v1::Signature*> FindEntry(std::span<const v1::Signature> signatures,
                                               std::string_view name);

// What a plan is made for. Exact shapes and scalar values are not part of it.
struct Instance {
  struct Argument {
    ir::DType dtype = ir::DType::kF32;
    // For an array.
    int rank = 0;

    friend auto operator<=>(const Argument&, const Argument&) = default;
  };
  using Generic = std::variant<ir::DType, bool, int64_t, double>;

  std::string entry;
  // One for each parameter; nothing where the caller leaves it out.
  std::vector<std::optional<Argument>> arguments;
  // Those that the caller names. The rest come from the arguments or from their defaults.
  std::map<std::string, Generic> generics;
  // A call with candidates gets a block for each that compiles, and not only for the first.
  bool tuning = false;

  friend auto operator<=>(const Instance&, const Instance&) = default;
};

// Every parameter given but for outputs, open types f32 or what else their bound allows, and
// packs of one axis.
Instance TypicalInstance(const v1::Module& module, const v1::Signature& signature,
                         std::map<std::string, Instance::Generic> generics = {});

// Makes the plan for one entry of a module that `CheckModule` found no error in. Arguments that do
// not suit the signature are kInvalidArgument; so are errors that only these types and constants
// bring out, which are added to `diagnostics` too.
absl::StatusOr<ir::Plan> Instantiate(const v1::Module& module, const Instance& instance,
                                     const ir::Target& target, lang::Diagnostics& diagnostics);

// The device code of a `fn` that takes scalars of these types and returns one. Its body ends in
// kYield.
absl::StatusOr<ir::Function> LowerFunction(const v1::Module& module, std::string_view name,
                                           std::span<const ir::DType> parameters);

}  // namespace kiln::check
