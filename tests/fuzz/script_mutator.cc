#include "tests/fuzz/script_mutator.h"

#include <array>
#include <map>
#include <random>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/text_format.h"

namespace kiln::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using google::protobuf::TextFormat;

constexpr int kMaxSteps = 16;

// All that is in some scripts. Values are in the text format, which is the same for every type.
struct Inventory {
  void Add(Message& message) {
    messages.push_back(&message);
    const Reflection& reflection = *message.GetReflection();
    std::vector<const FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      const bool repeated = field->is_repeated();
      const int count = repeated ? reflection.FieldSize(message, field) : 1;
      for (int i = 0; i < count; ++i) {
        values[field].emplace_back(&message, repeated ? i : -1);
        if (field->message_type() == nullptr) continue;
        Add(repeated ? *reflection.MutableRepeatedMessage(&message, field, i)
                     : *reflection.MutableMessage(&message, field));
      }
    }
  }

  std::vector<Message*> messages;
  // For each field, the messages that have it, and at which index.
  std::map<const FieldDescriptor*, std::vector<std::pair<const Message*, int>>> values;
};

class ScriptMutator {
 public:
  explicit ScriptMutator(unsigned seed) : random_(seed) {}

  size_t Below(size_t bound) { return random_() % bound; }

  void Change(Script& script) {
    Inventory own;
    own.Add(script);
    Message& message = Below(6) == 0 ? script : *Pick(own.messages);
    const Reflection& reflection = *message.GetReflection();
    const auto& type = *message.GetDescriptor();
    if (type.field_count() == 0) return;
    std::vector<const FieldDescriptor*> present;
    reflection.ListFields(message, &present);
    const FieldDescriptor* field =
        present.empty() || Below(3) == 0 ? type.field(Below(type.field_count())) : Pick(present);
    const std::string value = ValueFor(field, own);
    const bool adds = Below(8) != 0;
    if (!field->is_repeated()) {
      reflection.ClearField(&message, field);
      if (adds) Set(message, field, value);
      return;
    }
    const int size = reflection.FieldSize(message, field);
    if (size > 0 && (!adds || Below(3) == 0)) {
      for (int i = Below(size) + 1; i < size; ++i)
        reflection.SwapElements(&message, field, i - 1, i);
      reflection.RemoveLast(&message, field);
    }
    if (!adds || !Set(message, field, value)) return;
    const int last = reflection.FieldSize(message, field) - 1;
    for (int i = last, place = Below(last + 1); i > place; --i) {
      reflection.SwapElements(&message, field, i - 1, i);
    }
  }

 private:
  template <typename Items>
  Items::const_reference Pick(const Items& items) {
    return items[Below(items.size())];
  }

  // False if the value does not fit the field.
  static bool Set(Message& message, const FieldDescriptor* field, const std::string& value) {
    return TextFormat::ParseFieldValueFromString(value, field, &message);
  }

  std::string ValueFor(const FieldDescriptor* field, const Inventory& own) {
    static std::vector<Script> copies = SeedScripts();
    static const Inventory seeds = [] {
      Inventory all;
      for (Script& seed : copies) all.Add(seed);
      return all;
    }();
    const bool nested = field->message_type() != nullptr;
    const auto& known = (Below(2) == 0 && own.values.contains(field) ? own : seeds).values;
    const auto found = known.find(field);
    if (found == known.end() || Below(nested ? 16 : 2) == 0) return Awkward(field);
    const auto [owner, index] = Pick(found->second);
    std::string text;
    TextFormat::PrintFieldValueToString(*owner, field, index, &text);
    return nested ? absl::StrCat("{", text, "}") : text;
  }

  std::string Awkward(const FieldDescriptor* field) {
    constexpr auto kWords = std::to_array<std::string_view>(
        {"",         "a",       "b",    "@a",         "@b",
         "@",        "secret",  "\\n",  "\\303\\251", "f32",
         "i64",      "THREADS", "T",    "std",        "std.sum",
         "vulkan:1", "-1",      "1e99", "nan",        "18446744073709551615"});
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return "{}";
      case FieldDescriptor::CPPTYPE_BOOL:
        return Below(4) == 0 ? "false" : "true";
      case FieldDescriptor::CPPTYPE_ENUM:
        return absl::StrCat(Below(field->enum_type()->value_count() + 1));
      case FieldDescriptor::CPPTYPE_STRING:
        if (field->type() == FieldDescriptor::TYPE_BYTES || Below(10) == 0) {
          return absl::StrCat("'", std::string(size_t{1} << Below(10), 'm'), "'");
        }
        return absl::StrCat("'", Pick(kWords), "'");
      case FieldDescriptor::CPPTYPE_DOUBLE:
        if (Below(4) == 0) return Pick(std::array{"nan", "inf", "0.5", "-1e300"});
        return Number(64, true);
      case FieldDescriptor::CPPTYPE_INT32:
        return Number(32, true);
      case FieldDescriptor::CPPTYPE_UINT32:
        return Number(32, false);
      default:
        return Number(64, field->cpp_type() == FieldDescriptor::CPPTYPE_INT64);
    }
  }

  // Small, or next to a power of two.
  std::string Number(int bits, bool is_signed) {
    const uint64_t top = ~uint64_t{0} >> (64U - bits + (is_signed ? 1 : 0));
    const uint64_t large = (top >> (Below(4) == 0 ? 0 : Below(bits - 1))) + Below(3) - 1;
    const uint64_t size = Pick(std::array<uint64_t, 3>{Below(9), 8 * Below(40), large});
    return absl::StrCat(is_signed && Below(6) == 0 ? "-" : "", size);
  }

  std::mt19937 random_;
};

}  // namespace

const std::vector<Script>& SeedScripts() {
  static const std::vector<Script> scripts = [] {
    constexpr std::string_view kText =
#include "tests/fuzz/requests.txtpb.inc"
        ;
    std::vector<Script> parsed;
    for (const std::string_view paragraph : absl::StrSplit(kText, "\n\n")) {
      CHECK(TextFormat::ParseFromString(paragraph, &parsed.emplace_back())) << paragraph;
    }
    return parsed;
  }();
  return scripts;
}

void MutateScript(Script& script, unsigned seed) {
  ScriptMutator mutator(seed);
  do {
    mutator.Change(script);
  } while (mutator.Below(2) == 0);
  while (script.steps_size() > kMaxSteps) script.mutable_steps()->RemoveLast();
}

Script Interleave(const Script& script, const Script& donor, unsigned seed) {
  std::mt19937 random(seed);
  Script merged;
  std::array rest = {script.steps().begin(), donor.steps().begin()};
  const std::array ends = {script.steps().end(), donor.steps().end()};
  while (rest != ends && merged.steps_size() < kMaxSteps) {
    const size_t side = random() % 2;
    if (rest[side] != ends[side]) *merged.add_steps() = *rest[side]++;
  }
  return merged;
}

}  // namespace kiln::fuzz
