#include <algorithm>
#include <numeric>

#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

// Matches the arguments of one call to the parameters, in the order that lets each part of a
// signature use the others: scalars, new dimensions, defaults, shapes, and then missing outputs.
class Binder {
 public:
  Binder(Context& c, const Invocation& call)
      : c_(c), call_(call), unit_(*call.unit), function_(*call.function) {}

  bool Run() && {
    for (int i = 0; i < function_.parameters_size(); ++i) {
      const v1::Parameter& parameter = function_.parameters(i);
      Slot& slot =
          slots_.emplace_back(&parameter, ElementType(c_, parameter.type()), call_.arguments[i]);
      if (call_.entry && c_.session.checking) slot.argument = Placeholder(slot);
      parameters_.insert(parameter.name());
      if (slot.element.kind == Type::Kind::kTile && function_.kind() != v1::Function::KIND_FN) {
        c_.Error(c_.Locate(parameter.position()),
                 "a kernel or graph cannot take a tile; pass an array");
        slot.element = {};
      }
    }
    for (const Slot& slot : slots_) {
      if (!slot.is_array() && slot.argument) BindScalar(slot, *slot.argument);
    }
    for (Slot& slot : slots_) {
      if (slot.is_array() && slot.argument) BindArray(slot);
    }
    for (const Slot& slot : slots_) {
      if (slot.is_array() || slot.parameter->default_value() == 0) continue;
      if (!slot.argument) {
        BindScalar(slot, Evaluate(c_, slot.parameter->default_value()));
      } else if (call_.entry && c_.session.checking) {
        Convert(c_, Evaluate(c_, slot.parameter->default_value()), slot.element, "the default");
      }
    }
    for (Slot& slot : slots_) {
      if (slot.array) MatchShape(slot);
    }
    if (function_.kind() != v1::Function::KIND_FN) PrepareArrays();
    return bound_;
  }

 private:
  struct Slot {
    const v1::Parameter* parameter = nullptr;
    Type element;
    std::optional<Operand> argument;
    std::optional<Array> array;
    // How many of the argument's axes each dimension stands for.
    std::vector<int> groups;

    bool is_array() const { return parameter->type().has_shape(); }
    const std::string& name() const { return parameter->name(); }
    const auto& dimensions() const { return parameter->type().shape().dimensions(); }
  };

  std::string What(const Slot& slot) const {
    return absl::StrCat("the argument ", slot.name(), " of ", function_.name());
  }

  void Declare(std::string_view name, const Value& value, Binding::Role role) {
    bound_ = bound_ && !value.poison();
    c_.Declare(name, value, role);
  }

  // An argument of which only the type is known.
  Operand Placeholder(const Slot& slot) {
    Operand operand = {.position = c_.Locate(slot.parameter->position())};
    const Type& type = slot.element;
    if (slot.is_array()) {
      const int rank = slot.dimensions().size() + static_cast<int>(type.Trailing().size());
      if (std::ranges::any_of(slot.dimensions(), &v1::Dimension::pack)) c_.open_ranks = true;
      if (rank > ir::kMaxRank) {
        c_.Error(operand.position, slot.name(), " has more than ", ir::kMaxRank,
                 " axes; merge some");
        return operand;
      }
      return operand.With(Import(c_, PlanArray(c_, slot.name(), type, rank), c_.host));
    }
    if (!type.known()) return operand;
    Data data = {type, {}};
    Place place = {type};
    for (int i = 0; i < type.size() && c_.Spend(); ++i) {
      data.parts.push_back(c_.b().Parameter(type.Part(i)));
      place.slots.push_back({c_.b().Variable(data.parts.back())});
    }
    if (c_.stopped) return operand;
    return slot.parameter->access() == v1::ACCESS_MUT ? operand.With(place) : operand.With(data);
  }

  void BindScalar(const Slot& slot, const Operand& operand) {
    Value value;
    const auto* place = operand.value.As<Place>();
    const auto* array = operand.value.As<Array>();
    if (place != nullptr && place->type == slot.element) {
      value = operand.value;
    } else if (place != nullptr && place->type.known() && slot.element.known()) {
      c_.Error(operand.position, What(slot), " is mut, so it must be a variable of type ",
               Name(slot.element), ", but this is ", Name(place->type));
    } else if (array != nullptr && call_.entry) {
      value = ReadCompound(slot, *array);
    } else if (place == nullptr) {
      value = Convert(c_, operand, slot.element, What(slot));
    }
    Declare(slot.name(), value, Binding::Role::kParameter);
  }

  // From outside, a vector, matrix or struct arrives as a small array.
  Value ReadCompound(const Slot& slot, Array array) {
    if (!RequireUniform(c_, slot.element, slot.argument->position)) return {};
    Regs expected;
    for (const int extent : slot.element.Trailing()) expected.push_back(c_.Index(extent));
    Require(c_, AllEqual(c_, array.extents, expected),
            HasShape(slot, array.extents)
                .Add(absl::StrCat(Name(slot.element), " needs "))
                .Add(expected));
    if (expected.size() != array.extents.size()) return {};
    array.element = slot.element;
    return Load(c_, ElementAt(c_, array, {{}, c_.b().Bool(true)}));
  }

  Message HasShape(const Slot& slot, const Regs& axes) const {
    return Message()
        .Add(absl::StrCat(function_.name(), ": ", slot.name(), " has shape "))
        .Add(axes)
        .Add(", but ");
  }

  const Pack* BoundPack(const v1::Dimension& dimension) const {
    const Binding* binding = c_.Find(unit_.PlainName(dimension.extent()));
    return binding ? binding->value.As<Pack>() : nullptr;
  }

  // Shares the argument's axes out among the dimensions.
  bool Group(Slot& slot, const Array& array) {
    const int trailing = static_cast<int>(slot.element.Trailing().size());
    const int total = slot.dimensions().size() + trailing;
    const int rank = static_cast<int>(Axes(array).size());
    std::vector<int> packs;
    for (int i = 0; i < slot.dimensions().size(); ++i) {
      if (slot.dimensions()[i].pack()) packs.push_back(i);
    }
    const Binding* axis = c_.Find("AXIS");
    if (packs.size() == 2 && (axis == nullptr || axis->role != Binding::Role::kGeneric) &&
        std::ranges::none_of(packs,
                             [&](int i) { return BoundPack(slot.dimensions()[i]) != nullptr; })) {
      c_.Error(c_.Locate(slot.parameter->position()), "nothing tells where the first pack of ",
               slot.name(),
               " ends; add the generic <const AXIS = 0>, the number of the axis after it");
      return false;
    }
    slot.groups.assign(total, 1);
    if (array.extents.size() == total && (packs.empty() || c_.open_ranks)) {
      // A pack of the caller's stays one index, unless it would have to be a vector's axis.
      const std::vector<int> given = Groups(array);
      if (std::count(given.end() - trailing, given.end(), 1) == trailing) {
        slot.groups = given;
        return true;
      }
    }
    int spare = rank - total + static_cast<int>(packs.size());
    if (packs.size() == 2 && spare >= 0) {
      const std::optional<int> first = FirstPack(slot, packs, rank - trailing, spare);
      if (!first) return false;
      if ((*first < 0 || *first > spare) && !c_.open_ranks) {
        c_.Error(slot.argument->position, "the ", Count(rank, "axis", "axes"), " of ", slot.name(),
                 " cannot be shared out between its packs, as the first would get ", *first,
                 "; check AXIS and the other arguments' shapes");
        return false;
      }
      slot.groups[packs[0]] = *first;
      spare -= *first;
    }
    if (!packs.empty()) slot.groups[packs.back()] = spare;
    if (packs.empty() ? spare == 0 : spare >= 0 && slot.groups[packs[0]] >= 0) return true;
    if (!c_.open_ranks && array.element.known() && slot.element.known()) {
      c_.Error(slot.argument->position, What(slot), " must have ", packs.empty() ? "" : "at least ",
               Count(total - packs.size(), "axis", "axes"), ", but this has ", rank,
               call_.entry ? "" : "; pass a slice such as x[i], or reshape(x, ...)");
    }
    return false;
  }

  // How many axes the first of two packs holds.
  std::optional<int> FirstPack(const Slot& slot, const std::vector<int>& packs, int rank,
                               int spare) {
    if (const Pack* pack = BoundPack(slot.dimensions()[packs[0]])) return pack->extents.size();
    if (const Pack* pack = BoundPack(slot.dimensions()[packs[1]]))
      return spare - pack->extents.size();
    if (c_.open_ranks) return std::nullopt;
    const std::optional<int64_t> number =
        ToConstant(c_, slot.argument->With(c_.Find("AXIS")->value),
                   absl::StrCat("AXIS of ", function_.name()), -rank, rank - 1);
    if (!number) return std::nullopt;
    return static_cast<int>(*number < 0 ? *number + rank : *number) - packs[0];
  }

  std::optional<Array> Accept(Slot& slot) {
    const Operand& operand = *slot.argument;
    const auto* table = operand.value.As<Table>();
    std::optional<Array> array =
        table ? TableArray(c_, *table, slot.element) : ToArray(c_, operand, What(slot));
    if (!array) return std::nullopt;
    if (array->element.known() && slot.element.known() &&
        array->element.dtype != slot.element.dtype) {
      c_.Error(operand.position, What(slot), " must be an array of ", Name(slot.element),
               ", but this holds ", Name(array->element),
               "; convert it into a temporary in a parallel loop, or change one of the types");
      return std::nullopt;
    }
    if (!Group(slot, *array)) return std::nullopt;
    array->element = slot.element;
    array->name = slot.name();
    array->writable = slot.parameter->access() != v1::ACCESS_UNSPECIFIED;
    return array;
  }

  void BindArray(Slot& slot) {
    std::optional<Array> array = Accept(slot);
    const Regs axes = array ? Axes(*array) : Regs{};
    if (array) slot.array = Regroup(c_, *array, slot.groups);
    auto next = axes.begin();
    for (int i = 0; i < slot.dimensions().size(); ++i) {
      const v1::Dimension& dimension = slot.dimensions()[i];
      const std::string_view name = unit_.PlainName(dimension.extent());
      const bool fresh = !name.empty() && c_.Find(name) == nullptr && !parameters_.contains(name) &&
                         !unit_.IsConstant(name);
      Value value;
      if (array) {
        const Reg extent = slot.array->extents[i];
        value = dimension.pack() ? Value(Pack{{next, next + slot.groups[i]}, extent})
                                 : ScalarData(c_, extent);
        next += slot.groups[i];
      }
      if (!fresh) continue;
      Declare(name, value, Binding::Role::kDimension);
      sources_[name] = slot.name();
    }
    given_[slot.parameter] = axes;
    Declare(slot.name(), slot.array, Binding::Role::kParameter);
  }

  // Requires each extent to be what the signature says, and from then on uses that value for it.
  void MatchShape(Slot& slot) {
    const Override at(c_.position, slot.argument->position);
    const std::optional<Shape> shape = EvaluateShape(c_, slot.parameter->type().shape());
    if (!shape) {
      bound_ = false;
      return;
    }
    Array& array = *slot.array;
    const Regs& given = given_[slot.parameter];
    const std::vector<int> trailing = slot.element.Trailing();
    size_t axis = 0;
    auto next = shape->axes.begin();
    for (size_t i = 0; i < slot.groups.size(); axis += slot.groups[i++]) {
      const bool named = i < shape->groups.size();
      const bool pack = named && slot.dimensions()[i].pack();
      const Regs expected = named ? Regs(next, next + shape->groups[i])
                                  : Regs{c_.Index(trailing[i - shape->groups.size()])};
      if (named) next += shape->groups[i];
      const Regs actual = pack ? Regs(given.begin() + axis, given.begin() + axis + slot.groups[i])
                               : Regs{array.extents[i]};
      if (actual == expected) continue;
      if (actual.size() != expected.size() && c_.open_ranks) continue;
      const Message whole = Expectation(HasShape(slot, given), slot, i, axis, expected);
      const Reg holds = RequireEqual(c_, actual, expected, whole, [&](size_t k) {
        Message start = Message()
                            .Add(absl::StrCat(function_.name(), ": axis ", axis + k, " of ",
                                              slot.name(), " has extent "))
                            .Add(actual[k])
                            .Add(", but ");
        return pack ? start.Add("its pack needs ").Add(expected[k])
                    : Expectation(start, slot, i, axis, expected);
      });
      array.extents[i] = c_.Product(expected);
      if (auto* mapped = std::get_if<Mapped>(&array.layout)) {
        mapped->guard = c_.Apply(Op::kAnd, {mapped->guard, holds});
      } else if (expected.size() == slot.groups[i]) {
        for (size_t k = 0; k < expected.size(); ++k) {
          std::get<Strided>(array.layout).axes[axis + k].extent = expected[k];
        }
      }
    }
    if (array.strided()) c_.extents.insert(array.extents.begin(), array.extents.end());
    Declare(slot.name(), array, Binding::Role::kParameter);
  }

  // Ends the message with what the signature asks for.
  Message Expectation(Message message, const Slot& slot, size_t subscript, size_t axis,
                      const Regs& expected) {
    const v1::Dimension* dimension =
        subscript < slot.dimensions().size() ? &slot.dimensions()[subscript] : nullptr;
    if (dimension == nullptr || unit_.expression(dimension->extent()).has_integer()) {
      return message.Add(absl::StrCat("axis ", axis, " must be ")).Add(expected[0]);
    }
    const Position position = c_.Locate(unit_.expression(dimension->extent()).position());
    message.Add(Operand{{}, position, &unit_, dimension->extent()}.Text()).Add(" is ");
    if (dimension->pack()) {
      message.Add(expected);
    } else {
      message.Add(expected[0]);
    }
    const auto source = sources_.find(unit_.PlainName(dimension->extent()));
    return source == sources_.end() ? message : message.Add(absl::StrCat(" from ", source->second));
  }

  // Allocating would refuse these too, but without naming the argument that is at fault.
  void RequireExtents(const Slot& slot, const Shape& shape) {
    size_t axis = 0;
    for (int i = 0; i < slot.dimensions().size(); axis += shape.groups[i++]) {
      if (slot.dimensions()[i].pack()) continue;
      const Reg extent = shape.axes[axis];
      if (c_.extents.contains(extent) || c_.Known(extent)) continue;
      const Message start = Message().Add(absl::StrCat(function_.name(), ": ", slot.name(),
                                                       " cannot have a negative extent, but "));
      Require(c_, c_.Apply(Op::kLessEqual, {c_.Index(0), extent}),
              Expectation(start, slot, i, axis, {extent}));
    }
  }

  void AllocateOutput(Slot& slot) {
    const Override at(c_.position, c_.Locate(slot.parameter->position()));
    for (const v1::Dimension& dimension : slot.dimensions()) {
      const std::string_view name = unit_.PlainName(dimension.extent());
      if (name.empty() || c_.Find(name) != nullptr || unit_.IsConstant(name)) continue;
      c_.Error(c_.position, slot.name(), " must be given, since no other argument tells what ",
               name, " is");
      c_.Declare(name, {}, Binding::Role::kDimension);
    }
    const std::optional<Shape> shape = EvaluateShape(c_, slot.parameter->type().shape());
    if (shape) RequireExtents(slot, *shape);
    if (shape) slot.array = Allocate(c_, slot.name(), slot.element, *shape);
    if (!slot.array) return;
    Regs operands = Axes(*slot.array);
    operands.insert(operands.begin(), slot.array->strided()->buffer);
    c_.b().Do(Op::kOutput, operands, &slot - slots_.data());
  }

  void PrepareArrays() {
    std::vector<Array> given;
    for (Slot& slot : slots_) {
      if (!slot.array) continue;
      given.push_back(*(slot.array = Receive(c_, *slot.array, slot.name(), slot.array->writable)));
    }
    RequireDisjoint(c_, function_.name(), given, call_.entry);
    for (Slot& slot : slots_) {
      if (!slot.is_array()) continue;
      if (!slot.argument) AllocateOutput(slot);
      if (slot.array && slot.parameter->access() == v1::ACCESS_OUT) {
        PrepareOutput(slot, given);
      }
      Declare(slot.name(), slot.array, Binding::Role::kParameter);
    }
  }

  // New memory is zeroed even for an `uninit` output: it may hold what another client wrote.
  void PrepareOutput(const Slot& slot, std::span<const Array> given) {
    Origin& origin = *slot.array->origin;
    const auto related = [&](const Array& array) {
      return &array.origin->Root() == &origin.Root();
    };
    if (!slot.parameter->uninit() || !slot.argument) {
      Zero(c_, *slot.array);
    } else if (std::ranges::count_if(given, related) == 1) {
      c_.ledger.Discard(origin, c_.point());
    }
    origin.unassigned = true;
  }

  Context& c_;
  const Invocation& call_;
  const Unit& unit_;
  const v1::Function& function_;
  std::vector<Slot> slots_;
  absl::flat_hash_set<std::string_view> parameters_;
  // The parameter that bound each dimension.
  absl::flat_hash_map<std::string_view, std::string_view> sources_;
  // Each argument's shape as it came.
  absl::flat_hash_map<const v1::Parameter*, Regs> given_;
  bool bound_ = true;
};

}  // namespace

bool BindParameters(Context& c, const Invocation& call) { return Binder(c, call).Run(); }

Array Receive(Context& c, Array array, std::string_view name, bool writable) {
  array.origin =
      c.ledger.Add({.name = std::string(name), .parent = array.origin, .whole = array.whole});
  array.name = name;
  array.writable = writable;
  array.whole = true;
  return array;
}

Array PlanArray(Context& c, std::string_view name, const Type& element, int rank) {
  ir::Builder& host = c.host.builder;
  Strided view = {.buffer = host.Parameter({element.dtype, ir::Type::Kind::kBuffer}),
                  .offset = host.Parameter({DType::kIndex}),
                  .axes = std::vector<Strided::Axis>(rank),
                  .groups = std::vector(rank, 1)};
  Regs extents;
  for (Strided::Axis& axis : view.axes) {
    extents.push_back(axis.extent = host.Parameter({DType::kIndex}));
  }
  for (Strided::Axis& axis : view.axes) axis.stride = host.Parameter({DType::kIndex});
  Origin* origin = c.ledger.Add({.name = std::string(name)});
  return {std::string(name), element, std::move(extents), std::move(view), true, origin};
}

// Inside a plan only views of one array can overlap: the entry has compared its own arguments,
// knowing all that is done to them, and no view of a written array comes to overlap itself.
void RequireDisjoint(Context& c, std::string_view callee, std::span<const Array> arrays,
                     bool itself) {
  ir::Call call = {.callee = std::string(callee)};
  Regs operands;
  bool possible = false;
  for (const Array& array : arrays) {
    const Strided& view = *array.strided();
    call.arrays.push_back({array.name, static_cast<int>(view.axes.size()), array.writable});
    AppendView(view, operands);
    if (!array.writable || !c.Spend(static_cast<int64_t>(arrays.size()))) continue;
    const Origin& root = array.origin->Root();
    possible = possible || (itself && !view.axes.empty());
    for (const Array& other : arrays) {
      const Origin& other_root = other.origin->Root();
      possible = possible || (&other != &array && (itself || &root == &other_root ||
                                                   (root.swapped && other_root.swapped)));
    }
  }
  if (!possible) return;
  for (size_t i = 0; i < arrays.size(); ++i) {
    arrays[i].origin->call = c.plan.calls.size();
    arrays[i].origin->argument = i;
  }
  c.b().Do(Op::kDisjoint, std::move(operands), c.plan.calls.size());
  c.plan.calls.push_back(std::move(call));
}

}  // namespace kiln::check
