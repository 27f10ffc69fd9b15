#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/ascii.h"
#include "compiler/check/library.h"
#include "compiler/check/limits.h"
#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

struct Habit {
  // Names from other languages, each between spaces.
  std::string_view names;
  std::string_view advice;
};

constexpr auto kHabits = std::to_array<Habit>({
    {" float float32 ", "the 32-bit float type is f32"},
    {" double float64 ", "the 64-bit float type is f64"},
    {" half float16 ", "the 16-bit float type is f16"},
    {" int int32 int32_t ", "the 32-bit integer type is i32, and sizes and counters are index"},
    {" uint unsigned uint32 uint32_t ", "the unsigned 32-bit type is u32"},
    {" long int64 int64_t ", "the 64-bit integer type is i64"},
    {" char uchar byte uint8 uint8_t ", "the byte type is u8"},
    {" size_t usize isize ", "the type of sizes and counters is index"},
    {" float2 float3 float4 vec2 vec3 vec4 ", "a vector type is written as in vec<f32, 3>"},
    {" True False ", "write true and false in lower case"},
    {" threadIdx ", "write thread_id, in a kernel with groups(...) threads(...)"},
    {" blockIdx ", "write group_id, in a kernel with groups(...) threads(...)"},
    {" blockDim ", "write group_size, in a kernel with groups(...) threads(...)"},
    {" gridDim ", "write group_count, in a kernel with groups(...) threads(...)"},
    {" warpSize ", "write subgroup_size"},
    {" __syncthreads syncthreads workgroupBarrier ", "write barrier()"},
    {" atomicAdd ", "write x[i] += v, which is always safe, or atomic_add(x[i], v)"},
    {" printf println ", "write print(\"x is\", x)"},
    {" range ", "a range is written 0..n"},
    {" sizeof ", "write size_of<T>() for a type's bytes, or len(x) for an array's elements"},
    {" fabs fabsf ", "write abs, which takes any number"},
    {" sum ", "add the elements up in a parallel loop, as in total[] += x[i]"},
    {" zeros empty malloc ", "declare an array, which starts as zeros, as in var t: [n]f32;"},
    {" np numpy math Math ", "built-ins have no prefix, as in sqrt(x) and PI"},
    {" M_PI pi ", "write PI"},
    {" inf ", "write INFINITY"},
    {" FLT_MAX INT_MAX INT_MIN ", "the ends of a type's range are lowest<T>() and highest<T>()"},
    {" rand random randn ", "write random_uniform(seed, i) or random_normal(seed, i)"},
    {" lerp ", "write mix(a, b, t)"},
    {" ln ", "the natural logarithm is log"},
    {" fract ", "write x - floor(x)"},
    {" norm ", "the length of a vec is length(v)"},
    {" atomic_sub atomicSub ", "write x[i] -= v, which is always safe, or atomic_add(x[i], -v)"},
    {" atomic_cas atomicCAS ", "write atomic_compare_exchange(x[i], expected, v)"},
    {" subgroup_sum warp_sum ", "write subgroup_add(x)"},
    {" __shfl_sync __shfl_down_sync __shfl_up_sync __shfl_xor_sync ",
     "write subgroup_shuffle(x, lane), or its forms that end in _down, _up and _xor, with no mask"},
    {" local_id local_invocation_id ", "write thread_id"},
    {" complex complex64 complex128 ", "there is no complex type; use vec<f32, 2>"},
    {" string str ", "there is no string type; pass a number, or an array of u8"},
});

std::string_view Nearest(Context& c, std::string_view name) {
  // The search takes time in proportion to the module, so only the first errors get one.
  if (c.session.diagnostics.size() > 50 || name.size() > 40 || !c.Spend(100)) return "";
  std::vector<std::string_view> candidates = c.frame->declared;
  for (const Unit::Entry& entry : c.frame->unit->entries()) candidates.push_back(entry.name);
  for (const std::string_view builtin : BuiltinNames()) candidates.push_back(builtin);
  c.Spend(static_cast<int64_t>(candidates.size()));
  std::string_view nearest;
  size_t least = 1 + name.size() / 3;
  for (const std::string_view candidate : candidates) {
    if (candidate.size() > name.size() + least || candidate == name) continue;
    if (const size_t distance = EditDistance(name, candidate); distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

// `vec<T, N>`, `mat<T, R, C>` and the tiles.
Value CompoundType(Context& c, std::string_view name, const Arguments& generics) {
  const bool vector = name == "vec";
  if (generics.size() != (vector ? 2 : 3) ||
      std::ranges::any_of(generics, [](const auto& generic) { return !generic.name().empty(); })) {
    return c.Error(c.position, name, " takes a type and ", vector ? "a size" : "two sizes",
                   ", as in ", name, vector ? "<f32, 3>" : "<f32, 8, 8>");
  }
  Type type = NamedType(c, generics[0].value());
  const bool tile = name.starts_with("tile_");
  if (type.known() && (!type.scalar() || (!vector && type.dtype == DType::kBool))) {
    return c.Error(c.position, "a ", name, " holds ", vector ? "scalars" : "numbers", ", not ",
                   Name(type));
  }
  const int limit = vector ? kMaxVectorSize : tile ? kMaxTileSize : kMaxMatrixSize;
  std::vector<int> sizes;
  for (int i = 1; i < generics.size(); ++i) {
    const std::optional<int64_t> size = ToConstant(c, Evaluate(c, generics[i].value()),
                                                   absl::StrCat("the size of a ", name), 1, limit);
    if (!size) return Type{};
    sizes.push_back(static_cast<int>(*size));
  }
  if (!type.known()) return type;
  if (vector) return Type::Vector(type.dtype, sizes[0]);
  type = Type::Matrix(type.dtype, sizes[0], sizes[1]);
  if (tile) {
    type.kind = Type::Kind::kTile;
    type.use = static_cast<ir::Tile::Use>(1 + name.back() - 'a');
  }
  return type;
}

// `compute_type<T>` and `select_type<condition, A, B>`.
Value DerivedType(Context& c, std::string_view name, const Arguments& generics) {
  const bool selects = name == "select_type";
  if (generics.size() != (selects ? 3 : 1) ||
      std::ranges::any_of(generics, [](const auto& generic) { return !generic.name().empty(); })) {
    return c.Error(c.position, name, " is written as in ", name,
                   selects ? "<is_float<T>(), T, i64>" : "<T>");
  }
  if (!selects) {
    const Type type = NamedType(c, generics[0].value());
    return type == Type::Scalar(DType::kF16) || type == Type::Scalar(DType::kBF16)
               ? Type::Scalar(DType::kF32)
               : type;
  }
  const Operand condition = Evaluate(c, generics[0].value());
  const std::optional<Reg> holds = ToBool(c, condition, "the condition of select_type");
  if (!holds) return {};
  if (const auto known = c.Known(*holds)) return NamedType(c, generics[2 - *known].value());
  return c.Error(condition.position, "the condition of select_type must be a constant; use if");
}

Type DefineStruct(Context& c, const v1::Struct& definition) {
  StructType structure = {.name = definition.name()};
  bool valid = true;
  for (const v1::Field& field : definition.fields()) {
    const Position position = c.Locate(field.position());
    const Type type = ElementType(c, field.type());
    if (field.type().has_shape() || type.kind == Type::Kind::kTile) {
      c.Error(position, "a field cannot be an array or a tile; use a vec, as in ", field.name(),
              ": vec<f32, 4>");
    } else if (std::ranges::count(structure.fields, field.name(), &StructType::Field::name) > 0) {
      c.Error(position, definition.name(), " has two fields called ", field.name(), "; rename one");
    } else if (structure.parts.size() + type.size() > kMaxStructSize) {
      c.Error(position, "a struct holds at most ", kMaxStructSize, " scalars; use arrays");
      return {};
    } else if (type.known()) {
      structure.fields.push_back({field.name(), type, static_cast<int>(structure.parts.size())});
      for (int i = 0; i < type.size(); ++i) structure.parts.push_back(type.Part(i).dtype);
      continue;
    }
    valid = false;
  }
  if (definition.fields().empty()) c.Error(c.position, "a struct needs at least one field");
  if (!valid || structure.parts.empty()) return {};
  const StructType& kept = c.session.structs.emplace_back(std::move(structure));
  return {.kind = Type::Kind::kStruct, .dtype = kept.parts[0], .structure = &kept};
}

Value DefineConstant(Context& c, const v1::Constant& constant) {
  const Operand operand = Evaluate(c, constant.value());
  if (constant.type().has_shape())
    return DeclaredTable(c, constant.name(), constant.type(), operand);
  std::optional<Data> data;
  if (constant.has_type()) {
    data = Convert(c, operand, ElementType(c, constant.type()), constant.name());
  } else if (operand.value.As<Literal>() || operand.value.As<Table>()) {
    return operand.value;
  } else if (const auto* given = operand.value.As<Data>()) {
    data = *given;
  } else {
    data = Typed(c, operand, "a constant");
  }
  if (data && !std::ranges::all_of(data->parts, [&](Reg part) { return !!c.Known(part); })) {
    return c.Error(operand.position, "the value of ", constant.name(),
                   " is not known at compile time; a fn that a constant calls may use let and "
                   "if, but not var or loops");
  }
  return data;
}

}  // namespace

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j]);
      const size_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

bool IsDerivedType(std::string_view name) {
  return name == "compute_type" || name == "select_type";
}

bool IsBuiltinType(std::string_view name) {
  return ir::FindDType(name) || name == "vec" || name == "mat" || name == "tile_a" ||
         name == "tile_b" || name == "tile_c" || IsDerivedType(name);
}

Type BuiltinType(Context& c, std::string_view name, const Arguments& generics) {
  const std::optional<DType> dtype = ir::FindDType(name);
  if (dtype && generics.empty()) return Type::Scalar(*dtype);
  const Value value = dtype ? c.Error(c.position, name, " takes no generics; remove the <...>")
                      : IsDerivedType(name) ? DerivedType(c, name, generics)
                                            : CompoundType(c, name, generics);
  return value.poison() ? Type{} : *value.As<Type>();
}

Value UnknownName(Context& c, std::string_view name, bool called) {
  const std::string start = absl::StrCat("unknown ", called ? "function " : "name ", name, "; ");
  const std::string_view head = name.substr(0, name.find('.'));
  if (name == "std") return c.Error(c.position, start, "call an entry, as in std.cast(x, y)");
  if (head == "std") {
    const std::string_view rest = name.substr(head.size() + 1);
    return c.Error(c.position, start,
                   std::ranges::count(BuiltinNames(), rest) > 0
                       ? absl::StrCat("built-ins have no prefix; write ", rest)
                       : AdviseOnLibraryName(name));
  }
  if (called && c.InPlan() && FindInLibrary(absl::StrCat("std.", name)) != nullptr) {
    return c.Error(c.position, start, "the standard library's is std.", name,
                   ", which takes its outputs as arguments");
  }
  if (head != name && c.Find(head) != nullptr) {
    return c.Error(c.position, start, "values have no methods, so pass ", head,
                   " to a function, as in len(", head, ")");
  }
  for (const Habit& habit : kHabits) {
    if (habit.names.find(absl::StrCat(" ", head, " ")) != std::string_view::npos) {
      return c.Error(c.position, start, habit.advice);
    }
  }
  if (c.frame->names.contains(name)) {
    return c.Error(c.position, start, "the ", name,
                   " above ended with its block, so declare it before that block");
  }
  if (const std::string_view nearest = Nearest(c, name); !nearest.empty()) {
    return c.Error(c.position, start, "did you mean ", nearest, "?");
  }
  return c.Error(c.position, start,
                 called ? "define it with fn, kernel or graph"
                        : "declare it with let or var, or as a parameter or dimension");
}

Value EvaluateItem(Context& c, const Unit::Item& item) {
  if (const auto [found, added] = c.session.items.try_emplace(&item); !added) {
    if (found->second) return *found->second;
    return c.Error(c.position, "this definition depends on itself; break the cycle");
  }
  Frame frame = {.unit = item.unit, .call_site = c.position, .owner = c.plan.name};
  const Override in_frame(c.frame, &frame);
  const Override in_constants(c.writer, &c.session.constants);
  const Override no_launch(c.launch, nullptr);
  const Override strict(c.lone_fn, false);
  const Override ranks(c.open_ranks, false);
  const Visit visit(c, *item.position);
  Value value;
  if (item.constant != nullptr) {
    value = DefineConstant(c, *item.constant);
  } else if (item.structure != nullptr) {
    value = DefineStruct(c, *item.structure);
  } else if (item.alias->type().has_shape()) {
    c.Error(c.position,
            "an alias cannot name an array type; name the element type, and write "
            "the shape where it is used");
  } else {
    value = ElementType(c, item.alias->type());
  }
  c.session.items[&item] = value;
  return value;
}

Value Lookup(Context& c, std::string_view name, const Arguments& generics) {
  const Binding* binding = c.Find(name);
  const Unit::Item* item = c.frame->unit->Find(name);
  if (binding == nullptr && item == nullptr && IsBuiltinType(name))
    return BuiltinType(c, name, generics);
  if (binding != nullptr && binding->role == Binding::Role::kSibling) {
    return c.Error(c.position, "the ranges of a parallel loop cannot depend on its counter ", name,
                   "; cover the whole range and test with if, or use an inner for loop");
  }
  Value value;
  if (binding != nullptr) {
    const auto* pack = binding->value.As<Pack>();
    value = pack ? Data{Type::Scalar(DType::kIndex), {pack->product}} : binding->value;
    value = Import(c, value, *binding->home);
  } else if (item != nullptr && item->function != nullptr) {
    return c.Error(c.position, name, " is a function; call it, as in ", name, "(...)");
  } else if (item != nullptr) {
    value = Import(c, EvaluateItem(c, *item), c.session.constants);
  } else if (const std::optional<Value> builtin = BuiltinValue(c, name)) {
    value = *builtin;
  } else {
    return UnknownName(c, name, false);
  }
  if (!generics.empty()) return c.Error(c.position, name, " takes no generics; remove the <...>");
  if (const auto* array = value.As<Array>(); array != nullptr && array->name != name) {
    Array named = *array;
    named.name = name;
    return named;
  }
  return value;
}

Type NamedType(Context& c, uint32_t id) {
  const v1::Expression& expression = c.frame->unit->expression(id);
  const std::string& name = expression.name().name();
  const Binding* binding = c.Find(name);
  const Unit::Item* item = c.frame->unit->Find(name);
  // Only a type hides a type, so a variable may be called `index`.
  const bool hidden = binding
                          ? binding->value.As<Type>() || binding->role == Binding::Role::kGeneric
                          : item != nullptr && (item->alias || item->structure);
  if (!hidden && IsBuiltinType(name)) {
    const Visit visit(c, expression.position());
    return c.stopped ? Type{} : BuiltinType(c, name, expression.name().generics());
  }
  if (binding == nullptr && item == nullptr && name.size() == 1 && absl::ascii_isupper(name[0])) {
    c.Error(c.Locate(expression.position()), "unknown type ", name,
            "; declare it as a generic after the function's name, as in f<", name, ">(...)");
    return {};
  }
  const Operand operand = Evaluate(c, id);
  if (const auto* type = operand.value.As<Type>()) return *type;
  if (!operand.value.poison()) {
    c.Error(operand.position, operand.Text(), " is not a type but ", Describe(operand.value),
            "; write a type such as f32");
  }
  return {};
}

bool RequireUniform(Context& c, const Type& element, Position position) {
  if (element.kind == Type::Kind::kTile) {
    c.Error(position, "an array cannot hold tiles; use one variable for each");
    return false;
  }
  for (int i = 0; i < element.size(); ++i) {
    if (element.Part(i).dtype == element.dtype) continue;
    c.Error(position, "an array has one scalar type, but ", Name(element), " mixes ",
            ir::Name(element.dtype), " and ", ir::Name(element.Part(i).dtype),
            "; use one array for each field");
    return false;
  }
  return true;
}

Type ElementType(Context& c, const v1::Type& type) {
  const Type element = NamedType(c, type.element());
  c.partial = c.partial || !element.known();
  return !type.has_shape() || RequireUniform(c, element, c.Locate(type.position())) ? element
                                                                                    : Type{};
}

}  // namespace kiln::check
