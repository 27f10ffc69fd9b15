"""Random expressions for programs.py, whose values are the same on every device."""

import dataclasses

from reference.scalars import FLOATS, INTEGERS, highest, lowest

BIG = [2**30, 2**31, 2**32, 2**48, 2**62, 2**63]


@dataclasses.dataclass
class Scope:
    """What the code at one place may use."""

    # By name, the types of scalars. `variables` may be assigned.
    scalars: dict = dataclasses.field(default_factory=dict)
    variables: list = dataclasses.field(default_factory=list)
    # By name, the type and extents of arrays that may be read anywhere. `locals` may be written.
    arrays: dict = dataclasses.field(default_factory=dict)
    locals: list = dataclasses.field(default_factory=list)
    # Pairs of a subscript and an extent that it should be under.
    within: list = dataclasses.field(default_factory=list)
    # Elements that only this iteration touches, as (text, type).
    own: list = dataclasses.field(default_factory=list)
    # Arrays that are only updated, as (name, type, extents, operators).
    totals: list = dataclasses.field(default_factory=list)
    # The statements that leave: "break", "continue", or "return TYPE".
    exits: list = dataclasses.field(default_factory=list)
    depth: int = 0

    def inner(self):
        copies = {name: value.copy() for name, value in vars(self).items() if name != "depth"}
        return Scope(**copies, depth=self.depth + 1)


class Expressions:
    def __init__(self, random, lacks):
        self.random = random
        # The device's missing features.
        self.lacks = lacks
        self.pick = random.choice
        # How often a subscript is guarded a little too weakly. Most programs never are.
        self.risk = self.pick([0, 0, 0, 0.1, 0.3])
        # By name, the result and parameter types of fns. An array's type is in a list.
        self.functions = {}
        others = [dtype for dtype in [*FLOATS, "f32", "bool"] if dtype not in lacks]
        self.types = random.sample(INTEGERS, 3) + ["index", self.pick(others)]

    def chance(self, probability):
        return self.random.random() < probability

    def integer_type(self):
        return self.pick([dtype for dtype in self.types if dtype in INTEGERS])

    def number(self, dtype):
        """Floats are small and whole, so that sums in any order and fused products are exact."""
        if dtype not in INTEGERS:
            return self.random.randint(0, 1) if dtype == "bool" else self.random.randint(-8, 8)
        number = self.pick([1, 1, -1]) * self.pick([0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 31, 33])
        if self.chance(0.2):
            edge = self.pick([lowest(dtype), highest(dtype), self.pick(BIG), -self.pick(BIG)])
            number = edge + self.pick([0, 0, -1, 1, number])
        return min(max(number if lowest(dtype) else abs(number), lowest(dtype)), highest(dtype))

    def subscript(self, scope, extent, depth=1):
        known = [text for text, bound in scope.within if bound == extent]
        risky = self.chance(self.risk)
        if known and not risky and self.chance(0.6):
            i = self.pick(known)
            near = f"{i} + {self.pick([1, 2, 3])}", f"{i} - {self.pick([1, 2])}"
            forms = [i] * 6 + [f"{extent} - 1 - {i}", f"{i} / 2", f"{i} & -4", f"{i} % 3"]
            forms += [f"min({near[0]}, {extent} - 1)", f"max({near[1]}, 0)"]
            return self.pick([*forms, f"({near[0]}) % {extent}", f"{i} / 4 * 4"])
        e = self.pick(known) if known and self.chance(0.4) else self.value(scope, "index", depth)
        if risky:
            forms = [f"min({e}, {extent} - 1)", f"clamp({e}, 0, {extent})", f"{e} % {extent}"]
            forms += [f"{e} + 1", f"{e} - 1", f"max({e}, 0)", f"abs({e}) % ({extent} + 1)"]
            forms += [f"select(u32({e}) < u32({extent}), {e}, 0)", f"ceil_div({e} * 2 + 1, 2)"]
            return self.pick([*forms, f"{e} * {self.pick(BIG[:-1])}", f"floor_mod({e}, -{extent})"])
        forms = [f"clamp({e}, 0, {extent} - 1)", f"max(min({e}, {extent} - 1), 0)"]
        forms += [f"floor_mod({e}, {extent})", f"u32({e}) % u32({extent})"]
        forms += [f"({e} & 0x7FFF_FFFF) % {extent}", f"abs({e} % {extent})"]
        return self.pick([*forms, f"select(0 <= {e} && {e} < {extent}, {e}, 0)"])

    def element(self, scope, name, extents, depth=1):
        return f"{name}[{', '.join(self.subscript(scope, extent, depth) for extent in extents)}]"

    def load(self, scope, depth):
        """Some element, and its type."""
        if scope.own and self.chance(0.15):
            return self.pick(scope.own)
        name, (dtype, extents) = self.pick(list(scope.arrays.items()))
        return self.element(scope, name, extents, depth), dtype

    def leaf(self, scope, dtype, depth):
        if self.chance(0.1):
            return f"{dtype}({self.number(dtype)})"
        if depth >= 0 and scope.arrays and self.chance(0.4):
            text, given = self.load(scope, depth - 1)
        else:
            # Counters and other recent names more often than the rest.
            names = list(scope.scalars.items())
            text, given = self.pick(names + names[-3:] * 2)
        return text if given == dtype else f"{dtype}({text})"

    def condition(self, scope, depth=1):
        if depth > 0 and self.chance(0.3):
            a, b = (self.condition(scope, depth - 1) for _ in range(2))
            return self.pick([f"({a} && {b})", f"({a} || {b})", f"!({a} && {b})", f"({a} != {b})"])
        dtype = self.pick(["index", self.pick([t for t in self.types if t != "bool"])])
        left = self.value(scope, dtype, depth)
        if dtype in INTEGERS and self.chance(0.3):
            return f"({left} % {self.pick([2, 3, 4])} {self.pick(['==', '!='])} 0)"
        right = self.number(dtype) if self.chance(0.4) else self.value(scope, dtype, depth - 1)
        return f"({left} {self.pick(['<', '<=', '>', '>=', '==', '!='])} {right})"

    def small(self, scope, dtype, depth=1):
        """A whole number under 8 in size."""
        return f"{dtype}({self.value(scope, 'index', depth)} % 8)"

    def call(self, scope, dtype, depth):
        name = self.pick(list(self.functions))
        arguments = []
        for wanted in self.functions[name][1:]:
            if isinstance(wanted, list):
                fit = [n for n, (t, e) in scope.arrays.items() if [t] == wanted and len(e) == 1]
                if not fit:
                    return self.leaf(scope, dtype, depth)
                arguments.append(self.pick(fit))
            else:
                arguments.append(self.value(scope, wanted, depth - 1))
        return f"{dtype}({name}({', '.join(arguments)}, z))"

    def value(self, scope, dtype, depth=2):
        if depth <= 0 or self.chance(0.15):
            return self.leaf(scope, dtype, depth)
        if dtype == "bool":
            return self.condition(scope, depth - 1)
        if self.functions and self.chance(0.08):
            return self.call(scope, dtype, depth)
        a = self.value(scope, dtype, depth - 1)
        if dtype in FLOATS:
            b = self.value(scope, dtype, depth - 1)
            product = f"{self.small(scope, dtype, 0)} * {self.small(scope, dtype, 0)}"
            forms = [f"({a} + {b})", f"({a} - {b})", f"({a} + {product})", f"({product} - {a})"]
            return self.pick([*forms, f"min({a}, {b})", f"max({a}, {b})", f"abs({a})", f"(-{a})"])
        b = self.number(dtype) if self.chance(0.5) else self.value(scope, dtype, depth - 1)
        kind = self.random.randrange(10)
        if kind < 6:
            a, b = (b, a) if self.chance(0.2) else (a, b)
            return f"({a} {self.pick('+++--***//%%&|^')} {b})"
        if kind == 6:
            count = self.pick([1, 2, 5, 30, 31, 32, 33, 62, self.leaf(scope, dtype, 0)])
            return f"({a} {self.pick(['<<', '>>'])} {count})"
        if kind == 7:
            names = ["min", "max", "min", "max", "floor_div", "floor_mod", "ceil_div", "mul_hi"]
            return f"{self.pick(names)}({a}, {b})"
        if kind == 8:
            return f"select({self.condition(scope, 0)}, {a}, {b})"
        narrowed = f"{dtype}({self.pick(INTEGERS)}({a}))"
        return self.pick([f"(-{a})", f"(~{a})", f"abs({a})", f"clz({a})", narrowed, narrowed])
