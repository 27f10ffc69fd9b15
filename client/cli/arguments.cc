#include "client/cli/arguments.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/console.h"
#include "client/cli/inputs.h"
#include "kiln/error.h"
#include "kiln/files.h"

namespace kiln::cli {
namespace {

template <typename T>
std::optional<Scalar> ParseAs(std::string_view text) {
  T value{};
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

// Integers stay integers, as a double would round those past 2^53.
std::optional<Scalar> ParseScalar(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  // In JSON, NaN, the infinities and large integers are strings.
  if (text.size() > 2 && text.starts_with('"') && text.ends_with('"')) {
    text = text.substr(1, text.size() - 2);
  }
  if (absl::EqualsIgnoreCase(text, "true")) return true;
  if (absl::EqualsIgnoreCase(text, "false")) return false;
  if (text == "-0") return -0.0;
  if (!text.starts_with("+-")) absl::ConsumePrefix(&text, "+");
  if (auto value = ParseAs<int64_t>(text)) return value;
  if (auto value = ParseAs<uint64_t>(text)) return value;
  return ParseAs<double>(text);
}

// Nested lists, which must form a box.
class ListParser {
 public:
  explicit ListParser(const Assignment& argument) : name_(argument.name), rest_(argument.value) {}

  Literal Parse() {
    Item(0);
    if (!absl::StripAsciiWhitespace(rest_).empty()) throw Expected("nothing after the list");
    return {extents_, std::move(elements_)};
  }

 private:
  static constexpr size_t kMaxDepth = 32;
  static constexpr int64_t kNotKnown = -1;

  UsageError Expected(std::string_view what) const {
    return UsageError(
        absl::StrCat(name_, ": expected ", what, ", but ",
                     rest_.empty() ? "the argument ends; if the list has spaces, put it in quotes"
                                   : absl::StrCat("found '", rest_.substr(0, 20), "'")));
  }

  UsageError Ragged(std::string_view how) const {
    return UsageError(absl::StrCat(name_, ": the list is ragged: ", how));
  }

  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  void Item(size_t depth) {
    const bool is_list = Take("[");
    if (is_list ? rank_ == depth : depth < extents_.size()) {
      throw Ragged("it has numbers beside lists");
    }
    if (is_list) {
      List(depth);
      return;
    }
    const std::string_view word = rest_.substr(0, rest_.find_first_of(",[] \t\r\n"));
    const std::optional<Scalar> scalar = ParseScalar(word);
    if (!scalar) throw Expected("a number, true or false");
    rest_.remove_prefix(word.size());
    elements_.push_back(*scalar);
    rank_ = depth;
  }

  void List(size_t depth) {
    if (depth == kMaxDepth) throw Expected("lists at most 32 deep");
    if (depth == extents_.size()) extents_.push_back(kNotKnown);
    int64_t count = 0;
    for (bool more = true; !Take("]"); more = Take(",")) {
      if (!more) throw Expected("',' or ']'");
      Item(depth + 1);
      ++count;
    }
    if (extents_[depth] != kNotKnown && extents_[depth] != count) {
      throw Ragged(absl::StrCat("it has rows of ", extents_[depth], " and of ", count));
    }
    extents_[depth] = count;
  }

  std::string_view name_;
  std::string_view rest_;
  std::vector<int64_t> extents_;
  // The depth at which numbers stand, once one is seen.
  std::optional<size_t> rank_;
  std::vector<Scalar> elements_;
};

void AddFile(const Parameter& parameter, const std::string& word, std::optional<Dtype> dtype,
             ParsedArguments& parsed) {
  const std::optional<Input> input = FindInput(word);
  if (!input) {
    throw UsageError(absl::StrCat(
        parameter.name, ": ",
        parameter.array ? absl::StrCat("there is no file '", word, "'")
                        : absl::StrCat("expected a number, true or false, not '", word, "'")));
  }
  const StoredArray stored = OpenInput(ArrayFile(input->path), *input, parameter.name);
  if (parameter.array) {
    parsed.files.push_back({parameter.name, stored, dtype.value_or(stored.dtype())});
  } else if (stored.shape().rank() == 0) {
    parsed.arguments.emplace_back(parameter.name, Literal{{}, {stored.Read().at(0)}});
  } else {
    throw UsageError(absl::StrCat(parameter.name, " is a scalar, but ", stored.origin(),
                                  " has shape ", ToString(stored.shape())));
  }
}

// A long list is no path that the system will even look for.
bool NamesFile(const std::string& word) {
  const std::optional<Input> input = FindInput(word);
  return FormatOf(input ? input->path : word).has_value();
}

std::optional<Literal> ParseLiteral(const Assignment& argument) {
  const std::string& text = argument.value;
  if (absl::StripLeadingAsciiWhitespace(text).starts_with('[') && !NamesFile(text)) {
    return ListParser(argument).Parse();
  }
  const std::optional<Scalar> scalar = ParseScalar(text);
  return scalar ? std::optional(Literal{{}, {*scalar}}) : std::nullopt;
}

// In the widest dtype of a kind. Floats take any number.
template <typename T>
HostArray Widest(const std::string& name, const Literal& literal, Dtype dtype) {
  HostArray array(kiln::DtypeOf<T>(), literal.shape);
  auto* to = reinterpret_cast<T*>(array.mutable_bytes().data());
  for (const Scalar& element : literal.elements) {
    const bool fits = std::visit(
        [&]<typename Given>(Given value) {
          if constexpr (std::same_as<T, bool> != std::same_as<Given, bool> ||
                        (std::integral<T> && std::floating_point<Given>)) {
            return false;
          } else {
            *to = static_cast<T>(value);
            return std::floating_point<T> || (*to > T{}) == (value > Given{});
          }
        },
        element);
    if (!fits) {
      throw UsageError(absl::StrCat(name, ": ", ToString(element), " is no ", Name(dtype)));
    }
    ++to;
  }
  return array;
}

void RequireDistinct(std::span<const Assignment> given) {
  std::set<std::string_view> seen;
  for (const Assignment& each : given) {
    if (!seen.insert(each.name).second) throw UsageError(each.name + " is given twice");
  }
}

}  // namespace

std::vector<Assignment> ParseAssignments(std::span<const std::string> words,
                                         std::string_view form) {
  std::vector<Assignment> assignments;
  for (const std::string& word : words) {
    const size_t sign = word.find('=');
    if (sign == 0 || sign == std::string::npos || sign + 1 == word.size()) {
      throw UsageError(absl::StrCat("expected ", form, ", not '", word, "'",
                                    absl::StrContains(word, ']') || word.ends_with(',')
                                        ? "; if a list has spaces, put it in quotes"
                                        : ""));
    }
    assignments.push_back({word.substr(0, sign), word.substr(sign + 1)});
  }
  return assignments;
}

Generics ParseGenerics(std::span<const Assignment> given, const Signature& signature) {
  RequireDistinct(given);
  Generics generics;
  for (const auto& [name, text] : given) {
    if (std::ranges::count(signature.generics, name) == 0) {
      throw UsageError(absl::StrCat("there is no generic '", name, "' in ", signature.text));
    }
    const std::optional<Scalar> scalar = ParseScalar(text);
    if (const std::optional<Dtype> dtype = FindDtype(text)) {
      generics[name] = *dtype;
    } else if (!scalar || std::holds_alternative<uint64_t>(*scalar)) {
      throw UsageError(absl::StrCat(
          name, ": expected a type such as f32, an i64, a float, true or false, not '", text, "'"));
    } else if (const bool* truth = std::get_if<bool>(&*scalar)) {
      generics[name] = *truth;
    } else if (const int64_t* integer = std::get_if<int64_t>(&*scalar)) {
      generics[name] = *integer;
    } else {
      generics[name] = std::get<double>(*scalar);
    }
  }
  return generics;
}

std::optional<Dtype> DtypeOf(const Parameter& parameter, const Generics& generics) {
  const auto set = generics.find(parameter.generic);
  if (set == generics.end() || !std::holds_alternative<Dtype>(set->second)) return parameter.dtype;
  return std::get<Dtype>(set->second);
}

HostArray ParseArray(const Assignment& given, std::optional<Dtype> dtype) {
  const std::optional<Literal> literal = ParseLiteral(given);
  if (!literal)
    throw UsageError(absl::StrCat(given.name, ": there is no file '", given.value, "'"));
  const std::vector<Scalar>& elements = literal->elements;
  const bool truths = !elements.empty() && std::holds_alternative<bool>(elements.front());
  const Dtype wanted = dtype.value_or(truths ? Dtype::kBool : Dtype::kF32);
  const auto widest = wanted >= Dtype::kF16  ? Widest<double>
                      : wanted >= Dtype::kU8 ? Widest<uint64_t>
                      : wanted >= Dtype::kI8 ? Widest<int64_t>
                                             : Widest<bool>;
  try {
    return widest(given.name, *literal, wanted).ConvertTo(wanted);
  } catch (const Error& error) {
    throw UsageError(absl::StrCat(given.name, ": ", error.what()));
  }
}

ParsedArguments ParseArguments(std::span<const Assignment> given, const Signature& signature,
                               const Generics& generics, bool has_workspace) {
  RequireDistinct(given);
  for (const Assignment& argument : given) {
    if (signature.Find(argument.name) != nullptr) continue;
    if (std::ranges::count(signature.generics, argument.name) != 0) {
      throw UsageError(absl::StrCat(argument.name, " is a generic; write --generic ", argument.name,
                                    "=", argument.value));
    }
    throw UsageError(
        absl::StrCat("there is no parameter '", argument.name, "' in ", signature.text));
  }
  for (const Parameter& parameter : signature.parameters) {
    if (!parameter.may_omit && std::ranges::count(given, parameter.name, &Assignment::name) == 0) {
      throw UsageError(absl::StrCat(parameter.name, " is missing for ", signature.text));
    }
  }

  ParsedArguments parsed;
  for (const Assignment& argument : given) {
    const auto& [name, text] = argument;
    if (text.starts_with('@')) {
      if (!has_workspace) {
        throw UsageError(absl::StrCat(name, ": ", text,
                                      " is an array of a workspace; name that "
                                      "with --workspace (a file needs no @)"));
      }
      parsed.arguments.emplace_back(name, ArrayName{text.substr(1)});
    } else if (std::optional<Literal> literal = ParseLiteral(argument)) {
      parsed.arguments.emplace_back(name, *std::move(literal));
    } else {
      const Parameter& parameter = *signature.Find(name);
      AddFile(parameter, text, DtypeOf(parameter, generics), parsed);
    }
  }
  return parsed;
}

}  // namespace kiln::cli
