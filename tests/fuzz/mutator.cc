#include "tests/fuzz/mutator.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "compiler/lang/validate.h"

namespace kiln::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr int kAttempts = 8;
constexpr int kMaxNewNodes = 8;
// These end the copying of a cycle.
constexpr int kMaxCopyDepth = 40;
constexpr int kMaxCopies = 1000;

constexpr auto kReals = std::to_array<double>(
    {0.0, 0.5, 1.0, 2.0, 65504.0, 1e-45, 5e-324, 1e10, 1e39, 9223372036854775808.0, 1.7e308, -1.0,
     std::numeric_limits<double>::infinity(), std::numeric_limits<double>::quiet_NaN()});

using Family = std::vector<std::string_view>;

// The paragraphs of the dictionary.
const std::vector<Family>& Families() {
  static const std::vector<Family> families = [] {
    constexpr std::string_view kDictionary =
#include "tests/fuzz/kiln.dict.inc"
        ;
    std::vector<Family> found;
    for (const std::string_view paragraph : absl::StrSplit(kDictionary, "\n\n")) {
      Family words;
      for (std::string_view line : absl::StrSplit(paragraph, '\n')) {
        if (absl::ConsumePrefix(&line, "\"")) words.push_back(absl::StripSuffix(line, "\""));
      }
      if (!words.empty()) found.push_back(std::move(words));
    }
    return found;
  }();
  return families;
}

const Family* FamilyOf(std::string_view word) {
  for (const Family& family : Families()) {
    if (std::ranges::find(family, word) != family.end()) return &family;
  }
  return nullptr;
}

// One value of a field. `index` counts only if the field is repeated.
struct Slot {
  Message* owner;
  const FieldDescriptor* field;
  int index;

  const Reflection& reflection() const { return *owner->GetReflection(); }
  bool Holds(FieldDescriptor::CppType type) const { return field->cpp_type() == type; }
  bool IsReference() const {
    return Holds(FieldDescriptor::CPPTYPE_UINT32) &&
           owner->GetDescriptor() != v1::Position::descriptor();
  }
  bool RefersToStatement() const { return owner->GetDescriptor() == v1::Block::descriptor(); }

  Message& message() const {
    return field->is_repeated() ? *reflection().MutableRepeatedMessage(owner, field, index)
                                : *reflection().MutableMessage(owner, field);
  }
  std::string text() const { return reflection().GetString(*owner, field); }
  uint32_t number() const {
    return field->is_repeated() ? reflection().GetRepeatedUInt32(*owner, field, index)
                                : reflection().GetUInt32(*owner, field);
  }
  void SetNumber(uint32_t number) const {
    if (field->is_repeated()) {
      reflection().SetRepeatedUInt32(owner, field, index, number);
    } else {
      reflection().SetUInt32(owner, field, number);
    }
  }
};

// Every value that is present, at any depth.
std::vector<Slot> SlotsIn(Message& root) {
  std::vector<Slot> slots;
  std::vector<const FieldDescriptor*> fields;
  const auto open = [&](Message& message) {
    message.GetReflection()->ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      const int size =
          field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 1;
      for (int i = 0; i < size; ++i) slots.push_back({&message, field, i});
    }
  };
  open(root);
  for (size_t next = 0; next < slots.size();) {
    const Slot slot = slots[next++];
    if (slot.Holds(FieldDescriptor::CPPTYPE_MESSAGE)) open(slot.message());
  }
  return slots;
}

// Gives each reference a copy of its own of what it refers to, and drops all other nodes.
class Untangler {
 public:
  explicit Untangler(v1::Module module) : module_(std::move(module)) {
    module_.mutable_expressions()->Swap(&expressions_);
    module_.mutable_statements()->Swap(&statements_);
  }

  v1::Module Run() && {
    CopyOperands(module_, 0);
    return std::move(module_);
  }

 private:
  template <typename Node>
  using Nodes = google::protobuf::RepeatedPtrField<Node>;

  void CopyOperands(Message& message, int depth) {
    for (const Slot& slot : SlotsIn(message)) {
      if (!slot.IsReference()) continue;
      slot.SetNumber(
          slot.RefersToStatement()
              ? Copy(slot.number(), statements_, *module_.mutable_statements(), depth)
              : Copy(slot.number(), expressions_, *module_.mutable_expressions(), depth));
    }
  }

  template <typename Node>
  uint32_t Copy(uint32_t number, const Nodes<Node>& from, Nodes<Node>& to, int depth) {
    if (number == 0 || number > from.size() || depth > kMaxCopyDepth || ++copies_ > kMaxCopies) {
      return 0;
    }
    Node node = from[number - 1];
    CopyOperands(node, depth + 1);
    to.Add(std::move(node));
    return to.size();
  }

  v1::Module module_;
  Nodes<v1::Expression> expressions_;
  Nodes<v1::Statement> statements_;
  int copies_ = 0;
};

class Mutator {
 public:
  Mutator(v1::Module module, std::minstd_rand& random)
      : module_(std::move(module)), random_(random) {}

  v1::Module Run() && {
    const std::vector<Slot> slots = SlotsIn(module_);
    std::vector<Slot> names = slots;
    std::erase_if(names, [](const Slot& s) { return !s.Holds(FieldDescriptor::CPPTYPE_STRING); });
    if (OneIn(3) && SwapWithinFamily(names)) return std::move(module_);
    for (const Slot& name : names) words_.push_back(name.text());
    Slot slot = slots.empty() ? AnyFieldOf(module_) : Pick(slots);
    if (OneIn(3)) slot = AnyFieldOf(*slot.owner);
    if (OneIn(8)) {
      Remove(slot);
    } else {
      Assign(slot.field->is_repeated() && (Size(slot) == 0 || OneIn(2)) ? Insert(slot) : slot);
    }
    return std::move(module_);
  }

 private:
  size_t Below(size_t bound) { return random_() % bound; }
  bool OneIn(size_t odds) { return Below(odds) == 0; }
  template <typename Items>
  Items::const_reference Pick(const Items& items) {
    return items[Below(items.size())];
  }

  static int Size(const Slot& slot) { return slot.reflection().FieldSize(*slot.owner, slot.field); }

  // Every `f32` becomes `f16`, say. Such a module is likely to get past the checker too.
  bool SwapWithinFamily(std::vector<Slot> names) {
    std::erase_if(names, [](const Slot& name) { return FamilyOf(name.text()) == nullptr; });
    if (names.empty()) return false;
    const std::string from = Pick(names).text();
    const std::string to(Pick(*FamilyOf(from)));
    for (const Slot& name : names) {
      if (name.text() == from) name.reflection().SetString(name.owner, name.field, to);
    }
    return true;
  }

  Slot AnyFieldOf(Message& message) {
    const auto& type = *message.GetDescriptor();
    return {&message, type.field(Below(type.field_count())), 0};
  }

  static void Remove(const Slot& slot) {
    if (!slot.field->is_repeated()) {
      slot.reflection().ClearField(slot.owner, slot.field);
    } else if (Size(slot) > 0) {
      for (int i = slot.index; i + 1 < Size(slot); ++i) {
        slot.reflection().SwapElements(slot.owner, slot.field, i, i + 1);
      }
      slot.reflection().RemoveLast(slot.owner, slot.field);
    }
  }

  // Only messages and references are ever repeated.
  static Slot Insert(const Slot& slot) {
    if (slot.IsReference()) {
      slot.reflection().AddUInt32(slot.owner, slot.field, 0);
    } else {
      slot.reflection().AddMessage(slot.owner, slot.field);
    }
    for (int i = Size(slot) - 1; i > slot.index; --i) {
      slot.reflection().SwapElements(slot.owner, slot.field, i, i - 1);
    }
    return slot;
  }

  // Small, or next to a power of two.
  uint64_t Integer() { return OneIn(2) ? Below(9) : (uint64_t{2} << Below(64)) + Below(3) - 1; }

  std::string Word() {
    return words_.empty() || OneIn(2) ? std::string(Pick(Pick(Families()))) : Pick(words_);
  }

  // A node that is there already, or a new one.
  uint32_t Reference(bool statement) {
    const int count = statement ? module_.statements_size() : module_.expressions_size();
    if (new_nodes_ == kMaxNewNodes || !OneIn(3)) return Below(count + 1);
    ++new_nodes_;
    Assign(statement ? AnyFieldOf(*module_.add_statements())
                     : AnyFieldOf(*module_.add_expressions()));
    return count + 1;
  }

  void Fill(Message& message) {
    const auto& type = *message.GetDescriptor();
    if (type.oneof_decl_count() > 0) {
      Assign(AnyFieldOf(message));
      return;
    }
    for (int i = 0; i < type.field_count(); ++i) {
      const Slot slot = {&message, type.field(i), 0};
      if (!slot.field->is_repeated()) {
        if (!OneIn(4)) Assign(slot);
        continue;
      }
      for (size_t count = Below(3); count > 0; --count) Assign(Insert(slot));
    }
  }

  void Assign(const Slot& slot) {
    const Reflection& reflection = slot.reflection();
    switch (slot.field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_UINT32:
        slot.SetNumber(slot.IsReference() ? Reference(slot.RefersToStatement()) : Integer());
        break;
      case FieldDescriptor::CPPTYPE_UINT64:
        reflection.SetUInt64(slot.owner, slot.field, Integer());
        break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        reflection.SetDouble(slot.owner, slot.field, Pick(kReals));
        break;
      case FieldDescriptor::CPPTYPE_BOOL:
        reflection.SetBool(slot.owner, slot.field, OneIn(2));
        break;
      case FieldDescriptor::CPPTYPE_ENUM:
        reflection.SetEnumValue(slot.owner, slot.field,
                                Below(slot.field->enum_type()->value_count() + 1));
        break;
      case FieldDescriptor::CPPTYPE_STRING:
        reflection.SetString(slot.owner, slot.field, Word());
        break;
      default:
        slot.message().Clear();
        Fill(slot.message());
        break;
    }
  }

  v1::Module module_;
  std::vector<std::string> words_;
  std::minstd_rand& random_;
  int new_nodes_ = 0;
};

// The first valid module that `change` leads to, or else the last as it is, for the validator.
template <typename Change>
v1::Module FirstValid(const Change& change) {
  for (int attempt = 1; attempt < kAttempts; ++attempt) {
    v1::Module module = Untangler(change()).Run();
    if (lang::ValidateModule(module).ok()) return module;
  }
  return change();
}

}  // namespace

v1::Module Mutate(const v1::Module& module, unsigned seed) {
  std::minstd_rand random(seed);
  return FirstValid([&] { return Mutator(module, random).Run(); });
}

v1::Module Graft(const v1::Module& module, v1::Module donor, unsigned seed) {
  const auto count = [](const v1::Module& of, const Slot& slot) {
    return slot.RefersToStatement() ? of.statements_size() : of.expressions_size();
  };
  for (const Slot& slot : SlotsIn(donor)) {
    if (slot.IsReference()) slot.SetNumber(slot.number() + count(module, slot));
  }
  std::minstd_rand random(seed);
  return FirstValid([&] {
    v1::Module merged = module;
    std::vector<Slot> slots = SlotsIn(merged);
    std::erase_if(slots, [&](const Slot& s) { return !s.IsReference() || count(donor, s) == 0; });
    if (slots.empty()) return merged;
    const Slot& slot = slots[random() % slots.size()];
    slot.SetNumber(count(module, slot) + 1 + random() % count(donor, slot));
    merged.mutable_expressions()->MergeFrom(donor.expressions());
    merged.mutable_statements()->MergeFrom(donor.statements());
    return merged;
  });
}

v1::Module WithoutPositions(v1::Module module) {
  std::vector<Slot> slots = SlotsIn(module);
  std::erase_if(slots, [](const Slot& slot) {
    return slot.field->message_type() != v1::Position::descriptor();
  });
  for (const Slot& slot : slots) slot.reflection().ClearField(slot.owner, slot.field);
  return module;
}

}  // namespace kiln::fuzz
