"""Runs a kiln.v1.Module that is known to be a correct program.

Methods that evaluate or execute are generators, so that a thread can wait for others: see groups.py.
Iterations and groups run in order, which is one of the orders that a device may choose.
"""

import collections
import itertools
import math
from typing import NamedTuple

from harness import ir_pb2

from . import builtins, groups
from .arrays import Array, Place
from .scalars import TYPES, Scalar, apply, make, typed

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
    value: Scalar | None = None


class TooLong(Exception):
    """The program took more steps than it was allowed."""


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
        for constant in module.constants:
            self.globals[constant.name] = groups.alone(self.initial(constant, self.globals))

    def run(self, entry, arguments):
        """Changes the arrays among the arguments, and gives the faults."""
        function = self.functions[entry]
        given = [arguments[parameter.name] for parameter in function.parameters]
        groups.alone(self.invoke(function, [], given, self.globals))
        return self.faults

    # Expressions

    def value(self, node, scope):
        result = yield from self.refer(node, scope)
        return result.load() if isinstance(result, Place) else result

    def numbers(self, nodes, scope):
        """Subscripts, bounds or extents, which may be of any integer type."""
        found = []
        for node in nodes:
            found.append(make("index", (yield from self.value(node, scope)).value).value)
        return found

    def refer(self, node, scope):
        """A Scalar, Place, Array, list, type name, or dictionary of members."""
        expression = self.expressions[node]
        kind = expression.WhichOneof("kind")
        part = getattr(expression, kind)
        match kind:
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
                return right if name in ("&&", "||") else apply(name, left, right)
            case "index":
                return (yield from self.subscript(part, expression.position.line, scope))
            case "member":
                return (yield from self.value(part.base, scope))[part.name]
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
        array = yield from self.refer(index.base, scope)
        subscripts, inside = [], True
        for node, extent in zip(index.subscripts, array.shape, strict=False):
            if self.expressions[node].HasField("range"):
                subscript = yield from self.span(self.expressions[node].range, scope, extent)
                touched = [*subscript[:1], *subscript[-1:]]
            else:
                touched = (subscript,) = yield from self.numbers([node], scope)
            subscripts.append(subscript)
            for outside in (i for i in touched if not 0 <= i < extent):
                self.faults.add(Fault(line, array.name, outside, extent))
                inside = False
        if len(subscripts) == len(array.shape) and range not in map(type, subscripts):
            return array.element(subscripts) if inside else Place.holding(make(array.type, 0))
        view = array.slice(subscripts)
        return view if inside else Array.zeros(view.type, *view.shape)

    def call(self, call, node, scope):
        generics, arguments = [], []
        for generic in call.generics:
            generics.append((yield from self.value(generic.value, scope)))
        function = self.functions.get(call.callee)
        for position, argument in enumerate(call.arguments):
            if function:
                by_reference = function.parameters[position].access
            else:
                by_reference = position == 0 and call.callee.startswith("atomic_")
            evaluate = self.refer if by_reference else self.value
            arguments.append((yield from evaluate(argument.value, scope)))
        if function:
            return (yield from self.invoke(function, generics, arguments, scope))
        if call.callee in groups.OPERATIONS:
            return (yield call.callee, node, arguments)
        if scope.get(call.callee) in TYPES:
            return make(scope[call.callee], arguments[0].value)
        return builtins.call(call.callee, generics, arguments)

    # Functions

    def name_of(self, node):
        return self.expressions[node].name.name

    def invoke(self, function, generics, arguments, caller):
        scope = self.globals.new_child(
            {name: caller[name] for name in groups.IDS if name in caller}
        )
        for generic, given in itertools.zip_longest(function.generics, generics):
            if given or generic.default_value:
                scope[generic.name] = given or (yield from self.value(generic.default_value, scope))
        for parameter, given in zip(function.parameters, arguments, strict=True):
            self.bind(parameter, given, scope)
        if function.threads:
            yield from self.launch(function, scope)
            return None
        jump = yield from self.block(function.body, scope)
        if function.HasField("result"):
            return typed(jump.value, scope[self.name_of(function.result.element)])
        return None

    def bind(self, parameter, given, scope):
        element = self.name_of(parameter.type.element)
        if element not in scope:
            scope[element] = given.type or typed(given).type
        if isinstance(given, Scalar):
            given = typed(given, scope[element])
        elif isinstance(given, Array):
            given = given.but(name=parameter.name)
            for dimension, extent in zip(parameter.type.shape.dimensions, given.shape, strict=True):
                if name := self.name_of(dimension.extent):
                    scope.setdefault(name, Scalar("index", extent))
            if parameter.access == ir_pb2.ACCESS_OUT and not parameter.uninit:
                builtins.call("fill", [], [given, make(given.type, 0)])
        scope[parameter.name] = given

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
        dtype = scope[self.name_of(declaration.type.element)]
        if not declaration.type.HasField("shape"):
            return typed(value, dtype) if value else make(dtype, 0)
        extents = [dimension.extent for dimension in declaration.type.shape.dimensions]
        array = Array.zeros(dtype, *(yield from self.numbers(extents, scope)))
        if value:
            items = value if isinstance(value, list) else [value] * len(array.buffer)
            for place, item in zip(array.elements(), items, strict=True):
                place.store(item)
        return array.but(name=declaration.name)

    def declare(self, declaration, node, scope):
        shared = declaration.kind == declaration.KIND_SHARED
        if shared and node in scope[groups.SHARED]:
            return scope[groups.SHARED][node]
        value = yield from self.initial(declaration, scope)
        if isinstance(value, Scalar):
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
        for point in itertools.product(*ranges):
            names = {c.name: Scalar("index", i) for c, i in zip(loop.counters, point, strict=True)}
            groups.alone(self.block(loop.body, scope, names))
