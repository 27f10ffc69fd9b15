// Built-ins by which threads work together: atomics, subgroups and tiles.

#include <algorithm>
#include <array>

#include "compiler/check/builtins.h"
#include "compiler/check/limits.h"

namespace kiln::check {
namespace {

Value Atomic(Context& c, const Request& request) {
  const Operand& target = request.arguments[0];
  const Op op = request.builtin.op;
  const auto* place = target.value.As<Place>();
  const Mapped* mapped = place && place->array ? place->array->mapped() : nullptr;
  // A fn's `mut` parameter may stand for an element.
  if (c.lone_fn && place != nullptr && mapped == nullptr) return {};
  if (mapped == nullptr || c.b().type(mapped->root).kind == ir::Type::Kind::kLocal) {
    return c.Error(target.position, request.What(0),
                   " must be an element of an array that threads share, as in ",
                   request.builtin.usage);
  }
  if (Writable(c, target) == nullptr) return {};
  NoteWrite(c, *place->array, ir::IsArithmetic(op) ? Op::kAdd : Op::kStore);
  if (!place->type.known()) return {};
  const bool bitwise = ir::Info(op).types == ir::kBitwise;
  if (!place->type.scalar() || place->choice ||
      !ir::IsIn(place->type.dtype, bitwise ? ir::kIntegers : ir::kNumbers)) {
    return c.Error(target.position, request.builtin.name(), " works on one ",
                   bitwise ? "integer" : "number", ", but this is ",
                   place->choice ? "a component chosen at run time" : Name(place->type),
                   "; use an array of scalars such as u32");
  }
  Regs operands = {mapped->root, place->guard};
  operands.insert(operands.end(), place->slots[0].begin(), place->slots[0].end());
  for (size_t i = 1; i < request.arguments.size(); ++i) {
    const std::optional<Data> value =
        Convert(c, request.arguments[i], place->type, request.What(i));
    if (!value) return {};
    operands.push_back(value->parts[0]);
  }
  const ir::Type type = {place->type.dtype};
  return ScalarData(c, op == Op::kCompareExchange
                           ? c.b().Emit(op, type, operands)
                           : c.b().Emit(Op::kAtomic, type, operands, static_cast<uint64_t>(op)));
}

Reg Lane(Context& c) { return c.b().Emit(Op::kLaneId, {DType::kIndex}, {}); }

Value Vote(Context& c, const Request& request) {
  const std::optional<Reg> condition = ToBool(c, request.arguments[0], request.What(0));
  if (!condition) return {};
  const Op op = request.builtin.op;
  const Reg asked = op == Op::kEqual ? c.Apply(Op::kNot, {*condition}) : *condition;
  const Reg mask = c.b().Emit(Op::kBallot, {DType::kU64}, {asked});
  return ScalarData(c, op == Op::kBallot ? mask : c.Apply(op, {mask, c.b().Int(DType::kU64, 0)}));
}

std::optional<Data> LaneValue(Context& c, const Request& request, ir::TypeSet types) {
  const Operand& operand = request.arguments[0];
  std::optional<Data> data = Typed(c, operand, request.What(0));
  if (!data) return std::nullopt;
  const Type::Kind kind = data->type.kind;
  if (kind != Type::Kind::kTile && (types == ir::kAnyType || (kind != Type::Kind::kStruct &&
                                                              ir::IsIn(data->type.dtype, types)))) {
    c.Spend(data->type.size());
    return data;
  }
  c.Error(operand.position, request.builtin.name(), " cannot take ", Name(data->type), "; give it ",
          types == ir::kBitwise ? "integers or bools" : "numbers");
  return std::nullopt;
}

Reg FromLane(Context& c, Reg value, Reg lane) {
  return c.b().Emit(Op::kShuffle, c.b().type(value), {value, lane});
}

// The row's operation gives the source lane from this one and the argument.
Value Shuffle(Context& c, const Request& request) {
  std::optional<Data> data = LaneValue(c, request, ir::kAnyType);
  std::optional<Reg> source = ToIndex(c, request.arguments[1], request.What(1));
  if (!data || !source) return {};
  const Op op = request.builtin.op;
  if (op != Op::kShuffle) source = c.Apply(op, {Lane(c), *source});
  if (op == Op::kAdd || op == Op::kSub) {
    const Reg size = c.Index(c.session.target.subgroup_size);
    const Reg exists = c.Apply(Op::kAnd, {c.Apply(Op::kLessEqual, {c.Index(0), *source}),
                                          c.Apply(Op::kLess, {*source, size})});
    source = c.Apply(Op::kSelect, {exists, *source, Lane(c)});
  }
  for (Reg& part : data->parts) part = FromLane(c, part, *source);
  return data;
}

ir::Scalar NeutralElement(Op op, DType dtype) {
  if (op == Op::kMin) return ir::Scalar::Highest(dtype);
  if (op == Op::kMax) return ir::Scalar::Lowest(dtype);
  return ir::Scalar::FromInt(dtype, op == Op::kAnd ? -1 : op == Op::kMul ? 1 : 0);
}

Value Combine(Context& c, const Request& request) {
  const Op op = request.builtin.op;
  std::optional<Data> data = LaneValue(c, request, ir::Info(op).types);
  if (!data) return {};
  const bool exclusive = request.builtin.name().starts_with("subgroup_exclusive");
  const bool scan = exclusive || request.builtin.name().starts_with("subgroup_inclusive");
  for (Reg& part : data->parts) {
    part = c.b().Emit(scan ? Op::kSubgroupScan : Op::kSubgroupReduce, {data->type.dtype}, {part},
                      static_cast<uint64_t>(op));
    if (!exclusive) continue;
    const Reg before = FromLane(c, part, c.Apply(Op::kSub, {Lane(c), c.Index(1)}));
    part = c.Apply(Op::kSelect, {c.Apply(Op::kEqual, {Lane(c), c.Index(0)}),
                                 c.b().Constant(NeutralElement(op, data->type.dtype)), before});
  }
  return data;
}

const Data* TileArgument(Context& c, const Request& request, size_t argument) {
  const Operand& operand = request.arguments[argument];
  const auto* data = operand.value.As<Data>();
  if (data != nullptr && data->type.kind == Type::Kind::kTile) return data;
  c.Error(operand.position, request.What(argument), " must be a tile, but this is ",
          Describe(operand.value), "; write it as in ", request.builtin.usage);
  return nullptr;
}

struct TileAccess {
  Regs operands;
  bool transposed = false;
};

// `given` subscripts follow the array among the arguments.
std::optional<TileAccess> LocateTile(Context& c, const Request& request, const Array& array,
                                     const Type& tile, size_t given) {
  if (!array.element.known()) return std::nullopt;
  const int rank = array.rank();
  if (array.element != Type::Scalar(tile.dtype) || given != rank) {
    c.Error(c.position, request.builtin.name(), " of a ", Name(tile), " takes an array of ",
            ir::Name(tile.dtype), " and one subscript for each of its axes, but ", array.name,
            " has ", Count(rank, "axis", "axes"), " of ", Name(array.element));
    return std::nullopt;
  }
  const Mapped& mapped = *array.mapped();
  const int last = static_cast<int>(mapped.root_extents.size()) - 1;
  const auto [low, high] = std::minmax(mapped.along[rank - 2], mapped.along[rank - 1]);
  if (low < 0 || low != last - 1 || high != last ||
      c.b().type(mapped.root).kind > ir::Type::Kind::kShared) {
    c.Error(c.position,
            "a tile covers the last two axes of a parameter or shared array, with no "
            "steps; reshape or slice ",
            array.name, " in the graph that passes it");
    return std::nullopt;
  }
  const std::optional<Regs> found = SubscriptArguments(c, request, given);
  if (!found) return std::nullopt;
  const Regs& subscripts = *found;
  Reg guard = c.b().Bool(true);
  for (int axis = 0; axis < rank; ++axis) {
    guard = c.Apply(Op::kAnd, {guard, Check(c, array, axis, subscripts[axis])});
    if (axis < rank - 2) continue;
    const Reg span = c.Index((axis == rank - 2 ? tile.rows : tile.columns) - 1);
    const Reg far = c.Apply(Op::kAdd, {subscripts[axis], span});
    guard = c.Apply(Op::kAnd, {guard, Check(c, array, axis, far)});
  }
  const Access access = ToRoot(c, mapped, {subscripts, guard});
  Regs operands = {mapped.root, access.guard};
  operands.insert(operands.end(), access.subscripts.begin(), access.subscripts.end());
  return TileAccess{operands, mapped.along[rank - 2] == last};
}

Value TileLoad(Context& c, const Request& request) {
  const auto* type = request.generics[0].value.As<Type>();
  if (type != nullptr && !type->known()) return {};
  if (type == nullptr || type->kind != Type::Kind::kTile) {
    return c.Error(request.generics[0].position,
                   "tile_load needs a tile's type, such as tile_a<f16, 16, 16>");
  }
  const std::optional<Array> array = ArrayArgument(c, request, 0);
  if (!array) return {};
  const auto access = LocateTile(c, request, *array, *type, request.arguments.size() - 1);
  if (!access) return {};
  return Data{
      *type,
      {c.b().Emit(Op::kTileLoad, type->Part(0), access->operands, access->transposed ? 1 : 0)}};
}

Value TileStore(Context& c, const Request& request) {
  const std::optional<Array> array = WrittenArgument(c, request, 0);
  const Data* tile = TileArgument(c, request, request.arguments.size() - 1);
  if (!array || tile == nullptr) return {};
  NoteWrite(c, *array, Op::kStore);
  auto access = LocateTile(c, request, *array, tile->type, request.arguments.size() - 2);
  if (!access) return {};
  access->operands.push_back(tile->parts[0]);
  c.b().Do(Op::kTileStore, access->operands, access->transposed ? 1 : 0);
  return Nothing{};
}

Value TileMulAdd(Context& c, const Request& request) {
  std::array<Type, 3> types;
  Regs operands;
  for (size_t i = 0; i < types.size(); ++i) {
    const Data* tile = TileArgument(c, request, i);
    if (tile == nullptr) return {};
    types[i] = tile->type;
    operands.push_back(tile->parts[0]);
  }
  const auto& [a, b, sum] = types;
  using Use = ir::Tile::Use;
  if (a.use != Use::kA || b.use != Use::kB || sum.use != Use::kC || a.dtype != b.dtype ||
      a.columns != b.rows || a.rows != sum.rows || b.columns != sum.columns) {
    return c.Error(c.position,
                   "tile_mul_add takes a tile_a<T, M, K>, a tile_b<T, K, N> and a "
                   "tile_c<S, M, N>, not ",
                   Name(a), ", ", Name(b), " and ", Name(sum));
  }
  return Data{sum, {c.b().Emit(Op::kTileMulAdd, sum.Part(0), operands)}};
}

Value TilePart(Context& c, const Request& request) {
  const Data* whole = TileArgument(c, request, 0);
  if (whole == nullptr) return {};
  Type part = whole->type;
  int64_t number = 0;
  for (const int axis : {0, 1}) {
    auto& size = axis == 0 ? part.rows : part.columns;
    const auto wanted = ToConstant(c, request.generics[axis], "the size of a part", 1, size);
    if (!wanted) return {};
    if (size % *wanted != 0) {
      return c.Error(request.generics[axis].position, "a ", Name(whole->type),
                     " cannot be cut into parts of ", *wanted, axis == 0 ? " rows" : " columns",
                     "; use a divisor of ", size);
    }
    const int64_t count = size / *wanted;
    const auto at =
        ToConstant(c, request.arguments[1 + axis], request.What(1 + axis), 0, count - 1);
    if (!at) return {};
    number = (number * count) + *at;
    size = static_cast<int>(*wanted);
  }
  return Data{part, {c.b().Emit(Op::kTilePart, part.Part(0), whole->parts, number)}};
}

Value TileMap(Context& c, const Request& request) {
  const Unit& unit = *c.frame->unit;
  const Arguments& arguments = request.call.arguments();
  const Unit::Item* item = unit.Find(unit.PlainName(arguments[0].value()));
  const v1::Function* function = item ? item->function : nullptr;
  const auto plain = [](const v1::Parameter& p) { return p.access() == v1::ACCESS_UNSPECIFIED; };
  if (function == nullptr || !function->has_result() ||
      function->parameters_size() != arguments.size() - 1 ||
      !std::ranges::all_of(function->parameters(), plain) ||
      !std::ranges::all_of(arguments, [](auto& argument) { return argument.name().empty(); })) {
    return c.Error(c.position,
                   "tile_map takes a fn that returns a value and has no mut parameter, "
                   "and then each of its arguments, as in tile_map(relu, t)");
  }
  if (!CheckDeclaration(c, unit, *function)) return {};
  Invocation call = {&unit, function};
  call.generics.resize(function->generics_size());
  std::optional<Type> type;
  Regs tiles;
  Regs elements;
  for (int i = 1; i < arguments.size(); ++i) {
    Operand operand = Evaluate(c, arguments[i].value());
    if (operand.value.poison()) return {};
    const auto* data = operand.value.As<Data>();
    if (data != nullptr && data->type.kind == Type::Kind::kTile) {
      if (!type) type = data->type;
      if (!Convert(c, operand, *type, "each tile of tile_map")) return {};
      tiles.push_back(data->parts[0]);
      operand.value = ScalarData(c, elements.emplace_back(c.b().NewValue({type->dtype})));
    }
    call.arguments.emplace_back(operand);
  }
  if (!type)
    return c.Error(c.position, "none of these is a tile; call ", function->name(), " itself");
  return MapTiles(c, *type, tiles, elements, [&]() -> std::optional<Reg> {
    const auto result = Convert(c, {Inline(c, call), c.position}, Type::Scalar(type->dtype),
                                "the result of " + function->name());
    return result ? std::optional(result->parts[0]) : std::nullopt;
  });
}

// With no device at hand the answers are poison, so that both sides of an `if` get checked.
Value DeviceQuery(Context& c, const Request& request) {
  const ir::Target& target = c.session.target;
  const std::string_view name = request.builtin.name();
  if (name == "is_cpu") {
    if (c.session.checking) return {};
    return ScalarData(c, c.b().Bool(target.language == ir::Language::kLlvm));
  }
  const std::optional<DType> type = ScalarGeneric(c, request, 0);
  const std::optional<DType> sum = ScalarGeneric(c, request, request.generics.size() > 1 ? 1 : 0);
  std::vector<int64_t> sizes;
  for (size_t i = 2; i < request.generics.size(); ++i) {
    const auto size = ToConstant(c, request.generics[i], "the size of a tile", 1, kMaxTileSize);
    if (!size) return {};
    sizes.push_back(*size);
  }
  if (!type || !sum || c.session.checking) return {};
  const bool has_type = (type != DType::kF16 || target.f16) && (type != DType::kF64 || target.f64);
  if (name == "has_type") return ScalarData(c, c.b().Bool(has_type));
  if (name == "has_atomic") {
    return ScalarData(c, c.b().Bool(has_type && (ir::Bytes(*type) < 8 || target.atomic_i64)));
  }
  const auto found = std::ranges::find_if(target.tiles, [&](const ir::TileShape& shape) {
    return shape.input == type && shape.sum == sum &&
           (sizes.empty() ||
            (sizes[0] % shape.m == 0 && sizes[1] % shape.n == 0 && sizes[2] % shape.k == 0));
  });
  if (name == "has_tile") return ScalarData(c, c.b().Bool(found != target.tiles.end()));
  const ir::TileShape shape = found == target.tiles.end() ? ir::TileShape{} : *found;
  return Data{Type::Vector(DType::kIndex, 3),
              {c.Index(shape.m), c.Index(shape.n), c.Index(shape.k)}};
}

constexpr Builtin AtomicRow(std::string_view usage, Op op) {
  return {usage, Atomic, Builtin::Where::kDevice, op, Builtin::Takes::kPlaceFirst};
}

constexpr Builtin::Where kInGroup = Builtin::Where::kWorkgroup;

constexpr auto kCooperativeBuiltins = std::to_array<Builtin>({
    AtomicRow("atomic_add(x[i], value)", Op::kAdd),
    AtomicRow("atomic_min(x[i], value)", Op::kMin),
    AtomicRow("atomic_max(x[i], value)", Op::kMax),
    AtomicRow("atomic_and(x[i], value)", Op::kAnd),
    AtomicRow("atomic_or(x[i], value)", Op::kOr),
    AtomicRow("atomic_xor(x[i], value)", Op::kXor),
    AtomicRow("atomic_exchange(x[i], value)", Op::kStore),
    AtomicRow("atomic_compare_exchange(x[i], expected, value)", Op::kCompareExchange),
    {"subgroup_any(condition)", Vote, kInGroup, Op::kNotEqual},
    {"subgroup_all(condition)", Vote, kInGroup, Op::kEqual},
    {"subgroup_ballot(condition)", Vote, kInGroup, Op::kBallot},
    {"subgroup_broadcast(x, lane)", Shuffle, kInGroup, Op::kShuffle},
    {"subgroup_shuffle(x, lane)", Shuffle, kInGroup, Op::kShuffle},
    {"subgroup_shuffle_xor(x, mask)", Shuffle, kInGroup, Op::kXor},
    {"subgroup_shuffle_up(x, delta)", Shuffle, kInGroup, Op::kSub},
    {"subgroup_shuffle_down(x, delta)", Shuffle, kInGroup, Op::kAdd},
    {"subgroup_add(x)", Combine, kInGroup, Op::kAdd},
    {"subgroup_mul(x)", Combine, kInGroup, Op::kMul},
    {"subgroup_min(x)", Combine, kInGroup, Op::kMin},
    {"subgroup_max(x)", Combine, kInGroup, Op::kMax},
    {"subgroup_and(x)", Combine, kInGroup, Op::kAnd},
    {"subgroup_or(x)", Combine, kInGroup, Op::kOr},
    {"subgroup_xor(x)", Combine, kInGroup, Op::kXor},
    {"subgroup_inclusive_add(x)", Combine, kInGroup, Op::kAdd},
    {"subgroup_inclusive_mul(x)", Combine, kInGroup, Op::kMul},
    {"subgroup_inclusive_min(x)", Combine, kInGroup, Op::kMin},
    {"subgroup_inclusive_max(x)", Combine, kInGroup, Op::kMax},
    {"subgroup_inclusive_and(x)", Combine, kInGroup, Op::kAnd},
    {"subgroup_inclusive_or(x)", Combine, kInGroup, Op::kOr},
    {"subgroup_inclusive_xor(x)", Combine, kInGroup, Op::kXor},
    {"subgroup_exclusive_add(x)", Combine, kInGroup, Op::kAdd},
    {"subgroup_exclusive_mul(x)", Combine, kInGroup, Op::kMul},
    {"subgroup_exclusive_min(x)", Combine, kInGroup, Op::kMin},
    {"subgroup_exclusive_max(x)", Combine, kInGroup, Op::kMax},
    {"subgroup_exclusive_and(x)", Combine, kInGroup, Op::kAnd},
    {"subgroup_exclusive_or(x)", Combine, kInGroup, Op::kOr},
    {"subgroup_exclusive_xor(x)", Combine, kInGroup, Op::kXor},
    {"tile_load<Tile>(x, ..., row, column)", TileLoad, kInGroup},
    {"tile_store(x, ..., row, column, tile)", TileStore, kInGroup},
    {"tile_part<M, N>(tile, i, j)", TilePart, kInGroup},
    {"tile_mul_add(a, b, c)", TileMulAdd, kInGroup},
    {.usage = "tile_map(f, tile, ...)",
     .lower = TileMap,
     .where = kInGroup,
     .takes = Builtin::Takes::kText},
    {"is_cpu()", DeviceQuery},
    {"has_type<f64>()", DeviceQuery},
    {"has_atomic<u64>()", DeviceQuery},
    {"has_tile<f16, f32, M, N, K>()", DeviceQuery},
    {"tile_shape<f16, f32>()", DeviceQuery},
});

}  // namespace

std::span<const Builtin> CooperativeBuiltins() { return kCooperativeBuiltins; }

}  // namespace kiln::check
