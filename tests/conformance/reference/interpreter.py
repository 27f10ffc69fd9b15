"""Runs a kiln.v1.Module that is known to be a correct program.

Methods that evaluate or execute are generators, so that a thread can wait for others: see groups.py.
Iterations and groups run in order, which is one of the orders that a device may choose.
"""

import collections
import functools
import itertools
import math
from typing import NamedTuple

from harness import ir_pb2

from . import builtins, compounds, groups, views
from .arrays import Array, Indexable, Outside, Place
from .compounds import Compound, Type, apply, typed, zero
from .scalars import TYPES, Scalar, make

_SPELLINGS = {
    "ADD": "+",
    "SUBTRACT": "-",
    "MULTIPLY": "*",
    "DIVIDE": "/",
    "REMAINDER": "%",
    "BIT_AND": "&",
    "BIT_OR": "|",
    "BIT_XOR": "^",
    "SHIFT_LEFT": "<<",
    "SHIFT_RIGHT": ">>",
    "EQUAL": "==",
    "NOT_EQUAL": "!=",
    "LESS": "<",
    "LESS_EQUAL": "<=",
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
    "AND": "&&",
    "OR": "||",
    "NEGATE": "negate",
    "NOT": "!",
    "BIT_NOT": "~",
    "MIN": "min",
    "MAX": "max",
}
OPERATORS = {ir_pb2.Operator.Value(f"OPERATOR_{name}"): text for name, text in _SPELLINGS.items()}


class Fault(NamedTuple):
    """A subscript out of range or, with only a line, a failed assertion."""

    line: int
    array: str | None = None
    index: int | None = None
    extent: int | None = None


class Jump(NamedTuple):
    """Why a block ended early: "break", "continue" or "return"."""

    kind: str
    value: Scalar | Compound | None = None


class TooLong(Exception):
    """The program took more steps than it was allowed."""


BUILT_IN_TYPES = ("vec", "mat", "tile_a", "tile_b", "tile_c")


def is_tile(value):
    value = value.zero if isinstance(value, Type) else value
    return isinstance(value, Compound) and value.kind == "tile"


def zeros(element, shape):
    dtype = compounds.leaves(zero(element))[0].type
    return views.of_compounds(Array.zeros(dtype, *shape, *compounds.trailing(element)), element)


class Interpreter:
    def __init__(self, module, subgroup_size, steps=math.inf):
        self.expressions = [None, *module.expressions]
        self.statements = [None, *module.statements]
        self.functions = {function.name: function for function in module.functions}
        self.subgroup_size = subgroup_size
        self.steps = steps
        # After a fault a load gives zero, a store is dropped, and the thread goes on. Which fault
        # a device meets first is its own affair, so all are kept.
        self.faults = set()
        self.globals = collections.ChainMap({name: name for name in TYPES})
        for name, value in {"PI": math.pi, "INFINITY": math.inf, "NAN": math.nan}.items():
            self.globals[name] = Scalar(None, value)
        self.globals["subgroup_size"] = Scalar("index", subgroup_size)
        definitions = [*module.constants, *module.aliases, *module.structs]
        for item in sorted(definitions, key=lambda d: (d.position.line, d.position.column)):
            self.globals[item.name] = groups.alone(self.define(item))

    def define(self, item):
        """A definition may use only those above it."""
        if isinstance(item, ir_pb2.Constant):
            return (yield from self.initial(item, self.globals))
        if isinstance(item, ir_pb2.TypeAlias):
            return (yield from self.value(item.type.element, self.globals))
        types = yield from self.values([field.type.element for field in item.fields], self.globals)
        names = tuple(field.name for field in item.fields)
        return Type(Compound("struct", tuple(map(zero, types)), names))

    def run(self, entry, arguments):
        """Changes the arrays among the arguments, and gives the faults."""
        function = self.functions[entry]
        groups.alone(self.invoke(function, {}, arguments, self.globals))
        return self.faults

    # Expressions

    def value(self, node, scope):
        result = yield from self.refer(node, scope)
        return result.load() if isinstance(result, Place | Compound) else result

    def values(self, nodes, scope):
        found = []
        for node in nodes:
            found.append((yield from self.value(node, scope)))
        return found

    def compute(self, node, function, *operands):
        """Work on tiles is the same for all the lanes, and is done once."""
        if any(map(is_tile, operands)):
            return (yield groups.ONCE, node, lambda: function(*operands))
        return function(*operands)

    def record(self, line, outside):
        self.faults.update(Fault(line, *fault) for fault in outside)

    def numbers(self, nodes, scope):
        """Subscripts, bounds or extents, which may be of any integer type."""
        return [
            make("index", found.value).value for found in (yield from self.values(nodes, scope))
        ]

    def refer(self, node, scope):
        """A Scalar, Place, Compound, array, list or type."""
        expression = self.expressions[node]
        kind = expression.WhichOneof("kind")
        part = getattr(expression, kind)
        match kind:
            case "name" if part.generics:
                generics = yield from self.values([g.value for g in part.generics], scope)
                return compounds.built_in_type(part.name, *generics)
            case "name":
                return scope[part.name]
            case "integer" | "real":
                return Scalar(None, part)
            case "boolean":
                return Scalar("bool", part)
            case "unary":
                return apply(OPERATORS[part.op], (yield from self.value(part.operand, scope)))
            case "binary":
                name = OPERATORS[part.op]
                left = yield from self.value(part.left, scope)
                if name in ("&&", "||") and left.value == (name == "||"):
                    return left
                right = yield from self.value(part.right, scope)
                if name in ("&&", "||"):
                    return right
                return (yield from self.compute(node, functools.partial(apply, name), left, right))
            case "index":
                return (yield from self.subscript(part, expression.position.line, scope))
            case "member":
                return (yield from self.refer(part.base, scope)).member(part.name)
            case "list":
                items = []
                for element in part.elements:
                    item = yield from self.value(element, scope)
                    items += item if isinstance(item, list) else [item]
                return items
            case "call":
                return (yield from self.call(part, node, scope))
        raise NotImplementedError(kind)

    def span(self, bounds, scope, extent=None):
        """A range. Where a subscript leaves an end out, it is that of the axis."""
        (step,) = (yield from self.numbers([bounds.step], scope)) if bounds.step else [1]
        ends = [0, extent] if step >= 0 or extent is None else [extent - 1, -1]
        for side, node in enumerate([bounds.start, bounds.end]):
            if node:
                (ends[side],) = yield from self.numbers([node], scope)
        return range(*ends, step) if step else range(0)

    def subscript(self, index, line, scope):
        base = yield from self.refer(index.base, scope)
        if isinstance(base, Compound):
            for at in (yield from self.numbers(index.subscripts, scope)):
                if 0 <= at < len(base.items):
                    base = base.items[at]
                else:
                    self.record(line, [(self.name_of(index.base), at, len(base.items))])
                    base = Place.holding(zero(typed(base.items[0].load()).type))
            return base
        subscripts = []
        for node, extent in zip(index.subscripts, base.shape, strict=False):
            if self.expressions[node].HasField("range"):
                subscripts.append(
                    (yield from self.span(self.expressions[node].range, scope, extent))
                )
            else:
                subscripts += yield from self.numbers([node], scope)
        self.record(line, outside := base.outside(subscripts))
        if len(subscripts) < len(base.shape) or range in map(type, subscripts):
            view = base.slice(subscripts)
            return zeros(view.type, view.shape) if outside else view
        try:
            if not outside:
                return base.element(subscripts)
        except Outside as error:
            self.record(line, error.args)
        return Place.holding(zero(base.type))

    def call(self, call, node, scope):
        if call.callee in self.functions:
            return (yield from self.call_function(self.functions[call.callee], call, scope))
        if call.callee == "partition":
            return (yield from self.partition(call, scope))
        if call.callee == "tile_map":
            return (yield from self.map_tiles(call, node, scope))
        generics = yield from self.values([generic.value for generic in call.generics], scope)
        arguments, named = [], {}
        for argument in call.arguments:
            by_reference = not arguments and call.callee.startswith("atomic_")
            value = yield from (self.refer if by_reference else self.value)(argument.value, scope)
            if argument.name:
                named[argument.name] = value
            else:
                arguments.append(value)
        if call.callee in groups.OPERATIONS:
            return (yield call.callee, node, arguments)
        made = scope.get(call.callee)
        if call.callee in BUILT_IN_TYPES and generics:
            made = compounds.built_in_type(call.callee, *generics)
        if isinstance(made, str | Type):
            return compounds.construct(made, arguments, named)

        def built_in(*_):
            try:
                return builtins.call(call.callee, generics, arguments)
            except Outside as error:
                self.record(self.expressions[node].position.line, error.args)
            if call.callee == "load":
                return compounds.vector([zero(arguments[0].type)] * generics[0].value)
            return zero(generics[0]) if generics else None

        return (yield from self.compute(node, built_in, *generics, *arguments))

    def map_tiles(self, call, node, scope):
        first, *rest = (argument.value for argument in call.arguments)
        function = self.functions[self.name_of(first)]
        names = [parameter.name for parameter in function.parameters]

        def each(*given):
            count = len(given[0].leaves())
            columns = [g.leaves() if is_tile(g) else [g] * count for g in given]
            calls = (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
            return given[0].refill(groups.alone(self.invoke(function, {}, c, scope)) for c in calls)

        return (yield from self.compute(node, each, *(yield from self.values(rest, scope))))

    def partition(self, call, scope):
        array = yield from self.value(call.arguments[0].value, scope)
        given, order = {"thread": [scope[groups.NUMBERS][array.shared]], "offset": [0]}, []
        for argument in call.arguments[1:]:
            nodes = self.expressions[argument.value].list.elements or [argument.value]
            if argument.name == "order":
                negated = [self.expressions[node].unary.operand for node in nodes]
                order = [(self.name_of(a or b), not a) for a, b in zip(negated, nodes, strict=True)]
            else:
                given[argument.name] = yield from self.numbers(nodes, scope)
        sizes = {"i": given["locals"], "t": given["threads"]}
        (thread,), (offset,) = given["thread"], given["offset"]
        return views.partition(array, order, thread, sizes, given.get("padding"), offset)

    # Functions

    def name_of(self, node):
        return self.expressions[node].name.name

    def call_function(self, function, call, scope):
        generics, arguments = {}, {}
        for given, generic in zip(call.generics, function.generics, strict=False):
            generics[given.name or generic.name] = yield from self.value(given.value, scope)
        by_reference = {parameter.name: parameter.access for parameter in function.parameters}
        for given, parameter in zip(call.arguments, function.parameters, strict=False):
            name = given.name or parameter.name
            evaluate = self.refer if by_reference[name] else self.value
            arguments[name] = yield from evaluate(given.value, scope)
        return (yield from self.invoke(function, generics, arguments, scope))

    def invoke(self, function, generics, arguments, caller):
        ids = {name: caller[name] for name in groups.IDS if name in caller}
        scope = self.globals.new_child(ids | generics)
        for generic in function.generics:
            if generic.default_value and generic.name not in generics:
                scope[generic.name] = yield from self.value(generic.default_value, scope)
        for parameter in function.parameters:
            given = arguments.get(parameter.name)
            given = given or (yield from self.value(parameter.default_value, scope))
            scope[parameter.name] = yield from self.bind(parameter, given, scope)
        if function.threads:
            yield from self.launch(function, scope)
            return None
        jump = yield from self.block(function.body, scope)
        if function.HasField("result"):
            return typed(jump.value, (yield from self.value(function.result.element, scope)))
        return None

    def bind(self, parameter, given, scope):
        written = self.expressions[parameter.type.element].name
        if not written.generics and written.name not in scope:
            scope[written.name] = given.type or typed(given).type
        element = yield from self.value(parameter.type.element, scope)
        if not isinstance(given, Indexable):
            return given if parameter.access else typed(given, element)
        dimensions = parameter.type.shape.dimensions
        if len(given.shape) != len(dimensions) or any(d.pack for d in dimensions):
            given = given.unpacked or given
        array = views.of_compounds(given.but(name=parameter.name), element)
        if not parameter.type.HasField("shape"):
            return array.element([]).load()
        array = self.bind_dimensions(dimensions, array, scope)
        if parameter.access == ir_pb2.ACCESS_OUT and not parameter.uninit:
            builtins.call("fill", [], [array, zero(element)])
        return array

    def bind_dimensions(self, dimensions, array, scope):
        """The axes of a pack `s` are kept under the name `..s`."""
        names = [".." * d.pack + self.name_of(d.extent) for d in dimensions]
        packs = [i for i, dimension in enumerate(dimensions) if dimension.pack]
        counts, rank = [1] * len(names), len(array.shape)
        if len(packs) == 2:
            first, second = (scope.get(names[i]) for i in packs)
            if first is not None:
                counts[packs[0]] = len(first)
            elif second is not None:
                counts[packs[0]] = rank - len(second) - len(names) + 2
            else:
                counts[packs[0]] = scope["AXIS"].value % rank - packs[0]
        if packs:
            counts[packs[-1]] += rank - sum(counts)
        axes = iter(array.shape)
        for name, count in zip(names, counts, strict=True):
            extents = [next(axes) for _ in range(count)]
            if name.startswith(".."):
                scope.setdefault(name, extents)
            if name:
                scope.setdefault(name.removeprefix(".."), Scalar("index", math.prod(extents)))
        return views.pack(array, counts) if packs else array

    def launch(self, kernel, scope):
        counts = yield from self.numbers(kernel.groups, scope)
        sizes = yield from self.numbers(kernel.threads, scope)
        for threads in groups.grid(counts, sizes, self.subgroup_size):
            bodies = [self.block(kernel.body, scope.new_child(ids)) for ids in threads]
            groups.together(bodies, self.subgroup_size)

    # Statements

    def block(self, block, scope, names=None):
        self.steps -= 1 + len(block.statements)
        if self.steps < 0:
            raise TooLong
        scope = scope.new_child(names)
        for node in block.statements:
            if jump := (yield from self.execute(node, scope)):
                return jump
        return None

    def execute(self, node, scope):
        statement = self.statements[node]
        kind = statement.WhichOneof("kind")
        part = getattr(statement, kind)
        match kind:
            case "declare":
                scope[part.name] = yield from self.declare(part, node, scope)
            case "assign":
                place = yield from self.refer(part.target, scope)
                value = yield from self.value(part.value, scope)
                place.store(apply(OPERATORS[part.op], place.load(), value) if part.op else value)
            case "call":
                yield from self.refer(part, scope)
            case "if_else":
                for branch in part.branches:
                    if (yield from self.value(branch.condition, scope)).value:
                        return (yield from self.block(branch.body, scope))
                return (yield from self.block(part.otherwise, scope))
            case "switch_on":
                subject = yield from self.value(part.subject, scope)
                for case in part.cases:
                    for label in case.values:
                        if (yield from self.value(label, scope)).value == subject.value:
                            return (yield from self.block(case.body, scope))
                return (yield from self.block(part.otherwise, scope))
            case "for_loop" | "while_loop":
                return (yield from self.loop(part, kind == "for_loop", scope))
            case "parallel":
                yield from self.parallel(part, scope)
            case "break_loop" | "continue_loop":
                return Jump(kind.removesuffix("_loop"))
            case "return_values":
                value = (
                    (yield from self.value(part.values[0].value, scope)) if part.values else None
                )
                return Jump("return", value)
            case "assertion":
                if not (yield from self.value(part.condition, scope)).value:
                    self.faults.add(Fault(statement.position.line))
            case _:
                raise NotImplementedError(kind)
        return None

    def initial(self, declaration, scope):
        """The first value of a constant, `let`, `var` or `shared`."""
        value = (yield from self.value(declaration.value, scope)) if declaration.value else None
        if not declaration.HasField("type"):
            return value
        element = yield from self.value(declaration.type.element, scope)
        if not declaration.type.HasField("shape"):
            return typed(value, element) if value else zero(element)
        dimensions, axes = declaration.type.shape.dimensions, []
        for dimension in dimensions:
            if dimension.pack:
                axes.append(scope[".." + self.name_of(dimension.extent)])
            else:
                axes.append((yield from self.numbers([dimension.extent], scope)))
        array = zeros(element, list(itertools.chain(*axes)))
        if any(dimension.pack for dimension in dimensions):
            array = views.pack(array, map(len, axes))
        if value:
            items = value if isinstance(value, list) else [value] * math.prod(array.shape)
            for place, item in zip(array.elements(), items, strict=True):
                place.store(item)
        return array.but(name=declaration.name)

    def declare(self, declaration, node, scope):
        shared = declaration.kind == declaration.KIND_SHARED
        if shared and node in scope[groups.SHARED]:
            return scope[groups.SHARED][node]
        value = yield from self.initial(declaration, scope)
        if isinstance(value, Indexable):
            value = value.but(name=declaration.name, shared=shared or value.shared)
        elif isinstance(value, Scalar | Compound):
            fixed = declaration.kind == declaration.KIND_LET
            value = typed(value) if fixed else Place.holding(typed(value))
        if shared:
            scope[groups.SHARED][node] = value
        return value

    def loop(self, loop, counted, scope):
        trips = (yield from self.span(loop.counter.range, scope)) if counted else itertools.count()
        for trip in trips:
            if not counted and not (yield from self.value(loop.condition, scope)).value:
                break
            names = {loop.counter.name: Scalar("index", trip)} if counted else {}
            jump = yield from self.block(loop.body, scope, names)
            if jump and jump.kind != "continue":
                return jump if jump.kind == "return" else None
        return None

    def parallel(self, loop, scope):
        ranges = []
        for counter in loop.counters:
            ranges.append((yield from self.span(counter.range, scope)))
        for number, point in enumerate(itertools.product(*ranges)):
            names = {c.name: Scalar("index", i) for c, i in zip(loop.counters, point, strict=True)}
            groups.alone(self.block(loop.body, scope, names | {groups.NUMBERS: (number, 0)}))
