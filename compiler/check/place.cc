#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

Regs AccessOperands(const Place& place, const Regs& slot, std::optional<Reg> value = {}) {
  const Strided* view = place.array->strided();
  Regs operands = view ? Regs{view->buffer} : Regs{place.array->mapped()->root, place.guard};
  operands.insert(operands.end(), slot.begin(), slot.end());
  if (value) operands.push_back(*value);
  return operands;
}

Reg LoadSlot(Context& c, const Place& place, const Regs& slot) {
  c.Spend();
  if (place.array == nullptr) return c.b().Get(slot[0]);
  const bool host = place.array->strided() != nullptr;
  if (host) c.ledger.Touch(place.array->origin);
  return c.b().Emit(host ? Op::kRead : Op::kLoad, {place.type.dtype}, AccessOperands(place, slot));
}

void StoreSlot(Context& c, const Place& place, const Regs& slot, Reg value) {
  if (place.array == nullptr) {
    c.b().Set(slot[0], value);
    return;
  }
  const bool host = place.array->strided() != nullptr;
  if (host) c.ledger.Touch(place.array->origin);
  c.b().Do(host ? Op::kWrite : Op::kStore, AccessOperands(place, slot, value));
}

void UpdateSlot(Context& c, const Place& place, const Regs& slot, Op op, Reg value) {
  const Strided* view = place.array->strided();
  if (view == nullptr) {
    c.b().Do(Op::kUpdate, AccessOperands(place, slot, value), static_cast<uint64_t>(op));
    return;
  }
  // A launch of one thread, so that the plan need not wait for the old value.
  Array element = *place.array;
  element.element = Type::Scalar(place.type.dtype);
  element.extents = {};
  element.layout = Strided{.buffer = view->buffer, .offset = slot[0]};
  element.whole = false;
  Generate(c, c.frame->owner, true, std::nullopt, [&](Reg) {
    const Value imported = Import(c, element, c.host);
    const Place target = ElementAt(c, *imported.As<Array>(), {{}, c.b().Bool(true)});
    NoteWrite(c, *target.array, Op::kAdd);
    UpdateSlot(c, target, {}, op, Capture(c, value));
  });
}

// Calls `write` with each slot that the place stands for, and the value for it.
void ForEachSlot(Context& c, const Place& place, const Data& data,
                 absl::FunctionRef<void(const Regs&, Reg)> write) {
  const size_t size = data.parts.size();
  c.Spend(static_cast<int64_t>(place.slots.size()));
  for (size_t first = 0; first < place.slots.size(); first += size) {
    const Reg chosen = place.choice ? c.Apply(Op::kEqual, {*place.choice, c.Index(first / size)})
                                    : c.b().Bool(true);
    const auto all = [&] {
      for (size_t i = 0; i < size; ++i) write(place.slots[first + i], data.parts[i]);
    };
    c.If(chosen, all, [] {});
  }
}

// The value or place that is made of these parts of `base`.
Value Parts(const Value& base, const Type& type, const std::vector<int>& parts) {
  if (const auto* data = base.As<Data>()) {
    Data result = {type, {}};
    for (const int part : parts) {
      result.parts.push_back(data->parts[part]);
      if (data->literals.empty()) continue;
      const Literal& literal = data->literals[part];
      result.literals.push_back(data->real() ? Literal::Real(literal.AsDouble()) : literal);
    }
    if (type.scalar() && !result.literals.empty()) return result.literals[0];
    return result;
  }
  const Place& place = *base.As<Place>();
  Place result = {type, place.array, {}, place.guard, place.choice};
  for (size_t first = 0; first < place.slots.size(); first += place.type.size()) {
    for (const int part : parts) result.slots.push_back(place.slots[first + part]);
  }
  return result;
}

Value PartRun(const Value& base, const Type& type, int first) {
  std::vector<int> parts(type.size());
  std::iota(parts.begin(), parts.end(), first);
  return Parts(base, type, parts);
}

const Type* TypeOfParts(const Value& value) {
  if (const auto* data = value.As<Data>()) return &data->type;
  const auto* place = value.As<Place>();
  return place ? &place->type : nullptr;
}

std::string WhyImmutable(Context& c, const Operand& target) {
  const Unit& unit = *target.unit;
  uint32_t root = target.expression;
  while (unit.expression(root).has_index() || unit.expression(root).has_member()) {
    const v1::Expression& part = unit.expression(root);
    root = part.has_index() ? part.index().base() : part.member().base();
  }
  const std::string_view name = unit.PlainName(root);
  const Binding* binding = c.Find(name);
  if (binding == nullptr) {
    return unit.Find(name) ? "it is a constant; copy it into a var" : "it is not a variable";
  }
  switch (binding->role) {
    case Binding::Role::kLet:
      return absl::StrCat("it is declared with let; declare it with var ", name);
    case Binding::Role::kVar:
      if (binding->home == c.writer) return "a component is named twice";
      return absl::StrCat(
          "it is declared outside the parallel loop, whose iterations each get a "
          "copy; to combine them, declare var ",
          name, ": []", Describe(binding->value), "; and write ", name, "[] += ...");
    case Binding::Role::kParameter:
      return c.frame->Is(v1::Function::KIND_FN)
                 ? absl::StrCat("it is a parameter; declare it mut, or copy it with var ", name,
                                " = ", name, ";")
                 : absl::StrCat(
                       "it is a parameter; copy it into a var, or to return a value "
                       "declare ",
                       name, ": out []", Describe(binding->value), " and write ", name, "[]");
    case Binding::Role::kCounter:
      return "it is a loop's counter; use step, or a while loop with a var";
    default:
      return "the signature fixes it; copy it into a var";
  }
}

// `origin` is the `out` array, which has come here through so many calls of kernels and graphs.
void ReportStartFromZeros(Context& c, const Array& array, Op op, const Origin& origin, int calls) {
  const Frame* callee = nullptr;
  for (const Frame* frame = c.frame; frame->caller != nullptr && calls > 0; frame = frame->caller) {
    if (frame->Is(v1::Function::KIND_FN)) continue;
    callee = frame;
    --calls;
  }
  const std::string_view start = op == Op::kMax ? "lowest<" : op == Op::kMin ? "highest<" : "~";
  const std::string_view dtype = array.element.known() ? ir::Name(array.element.dtype) : "T";
  const bool flags = array.element.dtype == DType::kBool;
  c.Error(callee ? callee->call_site : c.position, op == Op::kAnd ? "&" : ir::Name(op), "= ",
          callee ? absl::StrCat("in ", callee->function->name(), " ") : "",
          "would start from the zeros that ", origin.name, " holds as an out array; assign it ",
          callee ? "before this call" : "first", ", as in fill(", origin.name, ", ",
          flags ? "true" : absl::StrCat(start, dtype, op == Op::kAnd ? "(0)" : ">()"), ")",
          callee || origin.name != array.name ? "" : ", or declare it mut");
}

}  // namespace

Reg Pick(Context& c, Reg index, const Regs& candidates) {
  Reg picked = c.b().Int(c.b().dtype(candidates[0]), 0);
  for (size_t i = 0; i < candidates.size(); ++i) {
    const Reg chosen = c.Apply(Op::kEqual, {index, c.Index(static_cast<int64_t>(i))});
    picked = c.Apply(Op::kSelect, {chosen, candidates[i], picked});
  }
  return picked;
}

Value Load(Context& c, const Value& value) {
  const auto* place = value.As<Place>();
  if (place == nullptr) return value;
  if (!place->type.known()) return {};
  const size_t size = place->type.size();
  Data data = {place->type, {}};
  for (size_t i = 0; i < size; ++i) {
    Regs candidates;
    for (size_t at = i; at < place->slots.size(); at += size) {
      candidates.push_back(LoadSlot(c, *place, place->slots[at]));
    }
    data.parts.push_back(place->choice ? Pick(c, *place->choice, candidates) : candidates[0]);
  }
  return data;
}

bool StartsFromZeros(const Array& array, Op op) {
  if (op != Op::kMin && op != Op::kMax && op != Op::kAnd) return false;
  const Origin* origin = array.origin;
  while (origin != nullptr && !origin->unassigned) origin = origin->parent;
  return origin != nullptr;
}

void NoteWrite(Context& c, const Array& array, Op op) {
  if (const Mapped* mapped = array.mapped(); mapped != nullptr && mapped->parameter >= 0) {
    c.launch->kernel.arrays[mapped->parameter].written = true;
    // After a store, no write can be wrong.
    if (!c.launch->writes.contains({array.origin, Op::kStore})) {
      c.launch->writes.emplace(array.origin, op);
    }
  }
  const bool wrong = StartsFromZeros(array, op);
  int calls = 0;
  for (Origin* origin = array.origin; origin != nullptr; origin = origin->parent, ++calls) {
    if (op == Op::kStore) origin->unassigned = false;
    if (!wrong || !origin->unassigned) continue;
    ReportStartFromZeros(c, array, op, *origin, calls);
    return;
  }
}

void Store(Context& c, const Place& place, const Data& data) {
  if (place.array != nullptr) NoteWrite(c, *place.array, Op::kStore);
  ForEachSlot(c, place, data,
              [&](const Regs& slot, Reg value) { StoreSlot(c, place, slot, value); });
}

void Update(Context& c, const Place& place, Op op, const Data& data) {
  NoteWrite(c, *place.array, op);
  ForEachSlot(c, place, data,
              [&](const Regs& slot, Reg value) { UpdateSlot(c, place, slot, op, value); });
}

bool RequireWritable(Context& c, const Array& array, Position position) {
  if (array.writable) return true;
  const Binding* binding = c.Find(array.name);
  const bool parameter = binding != nullptr && binding->role == Binding::Role::kParameter;
  c.Error(
      position, "cannot write to ", array.name, ", which is read only; ",
      !parameter ? "write to a var array, or to a mut or out parameter"
      : c.frame->Is(v1::Function::KIND_FN)
          ? absl::StrCat("declare it as ", array.name, ": mut [...]")
          : absl::StrCat("declare it as ", array.name, ": mut [...], or out if it is a result"));
  return false;
}

const Place* Writable(Context& c, const Operand& target) {
  if (const auto* place = target.value.As<Place>()) {
    return !place->array || RequireWritable(c, *place->array, target.position) ? place : nullptr;
  }
  if (const auto* array = target.value.As<Array>()) {
    c.Error(target.position, "cannot assign to the whole array ", target.Text(),
            array->rank() == 0
                ? absl::StrCat("; write its element, ", target.Text(), "[]")
                : "; assign its elements in a loop, or use copy(from, to) or fill(x, value)");
  } else if (!target.value.poison()) {
    c.Error(target.position, "cannot change ", target.Text(), ": ", WhyImmutable(c, target));
  }
  return nullptr;
}

Value Member(Context& c, const Operand& base, std::string_view name) {
  const Type* type = TypeOfParts(base.value);
  if (base.value.poison() || (type != nullptr && !type->known())) return {};
  if (type != nullptr && type->kind == Type::Kind::kStruct) {
    const std::vector<StructType::Field>& fields = type->structure->fields;
    const auto field = std::ranges::find(fields, name, &StructType::Field::name);
    if (field != fields.end()) return PartRun(base.value, field->type, field->offset);
    return c.Error(c.position, Name(*type), " has no field ", name, "; it has ",
                   absl::StrJoin(fields, ", ", [](auto* out, auto& f) { out->append(f.name); }));
  }
  if (type == nullptr || type->kind != Type::Kind::kVector) {
    const std::string text = base.Text();
    return c.Error(c.position, text, " is ", Describe(base.value), ", which has no field ", name,
                   base.value.As<Type>()
                       ? "; the ends of its range are lowest<T>() and highest<T>()"
                   : base.value.As<Array>() == nullptr
                       ? absl::StrCat("; a function is called as in ", name, "(", text, ")")
                       : absl::StrCat("; use the dimension's name from the signature, or len(",
                                      text, "), shape(", text, ", 0) or transpose(", text, ")"));
  }
  const std::string_view letters = std::string_view("xyzw").substr(0, type->columns);
  if (name.size() > 4 || name.find_first_not_of(letters) != std::string_view::npos) {
    return c.Error(c.position, Name(*type), " has no component ", name, "; use the letters ",
                   letters, ", or a subscript");
  }
  std::vector<int> parts;
  bool repeats = false;
  for (const char letter : name) {
    repeats = repeats || std::ranges::count(name, letter) > 1;
    parts.push_back(static_cast<int>(letters.find(letter)));
  }
  const int size = static_cast<int>(parts.size());
  return Parts(repeats ? Load(c, base.value) : base.value,
               size == 1 ? Type::Scalar(type->dtype) : Type::Vector(type->dtype, size), parts);
}

Value Component(Context& c, const Operand& base, const Operand& subscript) {
  const Type* type = TypeOfParts(base.value);
  if (base.value.poison() || (type != nullptr && !type->known())) return {};
  const bool matrix = type != nullptr && type->kind == Type::Kind::kMatrix;
  if (!matrix && (type == nullptr || type->kind != Type::Kind::kVector)) {
    return c.Error(c.position, base.Text(), " is ", Describe(base.value),
                   ", which takes no subscript; ",
                   type != nullptr && type->kind == Type::Kind::kTile
                       ? "put it in a shared array with tile_store, or use tile_map"
                       : "only arrays, vectors and matrices do");
  }
  const std::optional<Reg> index = ToIndex(c, subscript, "a subscript");
  if (!index) return {};
  const Type item = matrix ? Type::Vector(type->dtype, type->columns) : Type::Scalar(type->dtype);
  const int count = matrix ? type->rows : type->columns;
  if (c.Known(*index)) {
    const auto known =
        ToConstant(c, subscript, absl::StrCat("a subscript of ", Name(*type)), 0, count - 1);
    return known ? PartRun(base.value, item, static_cast<int>(*known) * item.size()) : Value();
  }
  const Reg in_range = Check(c, base.Text(), -1, *index, c.Index(count));
  if (const auto* data = base.value.As<Data>()) {
    Data result = {item, {}};
    for (int i = 0; i < item.size(); ++i) {
      Regs candidates;
      for (int k = 0; k < count; ++k) candidates.push_back(data->parts[k * item.size() + i]);
      result.parts.push_back(Pick(c, *index, candidates));
    }
    return result;
  }
  Place place = *base.value.As<Place>();
  const Reg outer = c.Apply(Op::kMul, {place.choice.value_or(c.Index(0)), c.Index(count)});
  place.choice = c.Apply(Op::kSelect, {in_range, c.Apply(Op::kAdd, {outer, *index}), c.Index(-1)});
  place.type = item;
  return place;
}

}  // namespace kiln::check
