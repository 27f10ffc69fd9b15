"""Random statements for programs.py. None touches an element that another thread may write."""

import itertools

from expressions import BIG, Expressions
from reference.scalars import FLOATS, INTEGERS, WIDTHS

DEEPEST = 4


def braces(head, lines):
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


class Statements(Expressions):
    """Each method gives a list of lines, and adds what they declare to the scope."""

    def __init__(self, random, lacks):
        super().__init__(random, lacks)
        self.serial = itertools.count()
        # Without loops and exits, a `parallel` loop is vectorised.
        self.straight = self.chance(0.4)
        self.long_loops = 1 if self.chance(0.3) else 0
        self.more_kinds = []

    def name(self, prefix):
        return f"{prefix}{next(self.serial)}"

    def block(self, scope, count):
        kinds = [self.declare, self.declare, self.assign, self.assign, self.store, self.update]
        if scope.depth < DEEPEST:
            kinds += [self.branch, self.guard]
        if scope.depth < DEEPEST and not self.straight:
            kinds += [self.counted, self.counted, self.sweep, self.repeat, self.switch]
            kinds += [self.long_loop] * 2 * self.long_loops
        if not self.straight:
            kinds += [self.local, self.leave, self.leave]
        kinds += self.more_kinds
        if self.chance(self.risk):
            kinds.append(self.assertion)
        before = len(scope.scalars)
        lines = [line for _ in range(count) for line in self.pick(kinds)(scope)]
        return lines + [self.digest(*declared) for declared in list(scope.scalars.items())[before:]]

    def digest(self, text, dtype):
        """Keeps a value from being dead code. Its low bits alone can be found in 32 bits."""
        high = f" ^ u32(u64({text}) >> 32)" if WIDTHS.get(dtype) == 64 and self.chance(0.7) else ""
        return f"trace = trace * 31 + (u32({text}){high});"

    def nested(self, head, scope):
        """A block that leaves a trace of having run."""
        lines = self.block(scope, self.random.randint(0, 2))
        return braces(head, lines + self.pick([self.assign, self.assign, self.store])(scope))

    def declare(self, scope, keyword=None):
        name, dtype = self.name("v"), self.pick(self.types)
        keyword = keyword or self.pick(["let", "var"])
        line = f"{keyword} {name} = {self.value(scope, dtype)};"
        if keyword == "var":
            scope.variables.append(name)
            line = self.pick([line, line, f"var {name}: {dtype};"])
        scope.scalars[name] = dtype
        return [line]

    def local(self, scope):
        name, dtype = self.name("l"), self.pick(self.types)
        extents = self.pick([["1"], ["4"], ["7"], ["2", "3"], ["40"]])
        scope.arrays[name] = dtype, extents
        scope.locals.append(name)
        return [f"var {name}: [{', '.join(extents)}]{dtype};", *self.assign(scope)]

    def has_atomics(self, dtype):
        return WIDTHS.get(dtype) != 64 or "atomic_i64" not in self.lacks

    def change(self, scope, target, dtype):
        operators = ["", "^", "|"] if dtype == "bool" else ["", "+", "+", "-", "min", "max"]
        operators += ["^", "*", "+", "&", ">>", "%"] if dtype in INTEGERS else []
        operator = self.pick(operators)
        # These are refused on an `out` array that is not yet assigned.
        if target.startswith("o") and operator in ("min", "max", "&"):
            operator = ""
        # The compiler may not see that an element is the iteration's own.
        if "[" in target and operator in ("min", "max") and not self.has_atomics(dtype):
            operator = "+"
        return [f"{target} {operator}= {self.value(scope, dtype)};"]

    def assign(self, scope):
        if scope.locals and self.chance(0.4):
            name = self.pick(scope.locals)
            dtype, extents = scope.arrays[name]
            return self.change(scope, self.element(scope, name, extents), dtype)
        if self.chance(0.5):
            dtype = self.integer_type()
            return [self.digest(self.value(scope, dtype), dtype)]
        name = self.pick(scope.variables)
        return self.change(scope, name, scope.scalars[name])

    def store(self, scope):
        return self.change(scope, *self.pick(scope.own)) if scope.own else self.assign(scope)

    def update(self, scope):
        if not scope.totals:
            return self.assign(scope)
        name, dtype, extents, operators = self.pick(scope.totals)
        value = self.small(scope, dtype) if dtype in FLOATS else self.value(scope, dtype)
        target = self.element(scope, name, extents)
        if extents and self.chance(0.3):
            target = f"{name}[{', '.join(self.pick(['0', f'{e} - 1']) for e in extents)}]"
        return [f"{target} {self.pick(operators)}= {value};"]

    def assertion(self, scope):
        return [f"assert({self.condition(scope)} || {self.condition(scope)});"]

    def exit(self, scope):
        keyword, *result = self.pick(scope.exits).split()
        return " ".join([keyword, *(self.value(scope, dtype, 1) for dtype in result)]) + ";"

    def leave(self, scope):
        if not scope.exits:
            return self.assign(scope)
        return [
            f"if {self.condition(scope)} && {self.condition(scope, 0)} {{ {self.exit(scope)} }}"
        ]

    def branch(self, scope):
        lines = self.nested(f"if {self.condition(scope)}", scope.inner())
        for _ in range(self.pick([0, 0, 0, 1, 1, 5 if scope.depth < 3 else 0])):
            deep = scope.inner().inner().inner()
            lines[-1:] = self.nested(f"}} else if {self.condition(scope, 0)}", deep)
        if self.chance(0.4):
            lines[-1:] = self.nested("} else", scope.inner())
        return lines

    def switch(self, scope):
        heads = ["case 0", "case 1, -2", "case 3", "default"]
        heads = [head for head in heads if self.chance(0.6)] or ["case 2"]
        cases = [line for head in heads for line in self.nested(head, scope.inner().inner())]
        return braces(f"switch {self.value(scope, 'index', 1)} % 5", cases)

    def guard(self, scope):
        """A comparison that lets a subscript through, in one of the ways that people write it."""
        array, (_, extents) = self.pick(list(scope.arrays.items()))
        if not extents:
            return self.assign(scope)
        j, n = self.name("j"), self.pick(extents)
        value = self.value(scope, "index", 1)
        if scope.within and self.chance(0.6):
            value = (
                f"{self.pick(scope.within)[0]} * {self.pick([1, 1, 2, -1])} + {self.number('i8')}"
            )
        lines = [f"let {j} = {value};"]
        scope.scalars[j] = "index"
        tests = [f"{j} >= 0 && {j} < {n}", f"-1 < {j} && {j} + 1 <= {n} && {j} <= {n}"]
        tests += [f"!({j} < 0 || {j} >= {n})", f"u64({j}) < u64({n})"]
        tests += [f"{j} == clamp({j}, 0, {n} - 1)", f"min({j}, {n} - 1 - {j}) >= 0"]
        if self.chance(2 * self.risk):
            big = self.pick(BIG) - self.pick([1, 2, 9])
            tests = [f"{j} >= 0 && {j} <= {n}", f"{j} < {n}", f"{j} >= 0 || {j} < {n}"]
            tests += [f"{j} >= 0 && {j} + {big} < {n} + {big}", f"u8({j}) < u8({n})"]
            tests += [f"{j} >= 0 && {j} * {big} < {n}", f"{j} / 2 >= 0 && {j} / 2 <= {n} / 2"]
        early = scope.exits and not self.straight and self.chance(0.25)
        if early:
            lines.append(f"if !({self.pick(tests)}) {{ {self.exit(scope)} }}")
        inner = scope if early else scope.inner()
        inner.within += [(j, n)] * 3
        subscripts = [j if extent == n else self.subscript(inner, extent) for extent in extents]
        use = [f"trace += u32({array}[{', '.join(subscripts)}]);"]
        if early:
            return lines + use
        return lines + braces(f"if {self.pick(tests)}", use + self.block(inner, 1))

    def trip(self, scope, counter):
        inner = scope.inner()
        inner.exits += ["break", "continue"]
        inner.scalars[counter] = "index"
        return inner

    def counted(self, scope):
        k, start = self.name("k"), self.value(scope, "index", 1)
        step, trips = self.pick([1, 1, 2, 3, -1, -2, 2**30, -(2**31), 2**61]), self.pick([1, 2, 3])
        far = 2**63 - 1
        forms = [
            f"{start}..{start} + {step * trips + self.pick([-1, 0, 1])} step {step}",
            f"{start} % 4..{self.value(scope, 'index', 1)} % 6 step {self.small(scope, 'index')} + z",
            f"{self.small(scope, 'i8')}..{self.small(scope, 'i32')}",
            f"0..{trips}",
            self.pick([f"{far - 5}..{far} step 4", f"{4 - far}..{-far - 1} step -3"]),
            self.pick([f"{2**31 - 4}..{2**31 - 1} step 2", f"{-far}..{far} step {2**62}"]),
        ]
        form = self.pick(forms[:3] + forms)
        keyword = "unroll for" if form in forms[3:] and self.chance(0.3) else "for"
        return self.nested(f"{keyword} {k} in {form}", self.trip(scope, k))

    def sweep(self, scope):
        """A loop along an axis, where checks can move to the host."""
        n = self.pick([e for _, extents in scope.arrays.values() for e in extents] or ["3"])
        forms = [f"0..{n}", f"1..{n} step 3", f"{n} - 1..-1 step -1", f"{n} / 2..{n} - 1"]
        forms += [f"max({n} - 3, 0)..{n}", f"{n} - 1..0 step -(abs(z) + 2)"]
        if self.chance(2 * self.risk):
            forms = [f"0..{n} + 1", f"0..{n} + 1 step 2", f"{n}..0 step -1", f"z - 1..{n}"]
        k = self.name("k")
        inner = self.trip(scope, k)
        inner.within += [(k, n)] * 3
        return self.nested(f"for {k} in {self.pick(forms)}", inner)

    def repeat(self, scope):
        left = self.name("w")
        start = f"var {left} = {self.small(scope, 'index')};"
        test = self.pick([f"{left} > 0", f"{left} > -3 && {self.condition(scope)}"])
        head, *rest = self.nested(f"while {test}", self.trip(scope, left))
        return [start, head, f"  {left} -= 1;", *rest]

    def long_loop(self, scope):
        """Long enough to be cut into chunks and to look for the stop flag, in a few threads."""
        self.long_loops = 0
        k, length = self.name("k"), self.pick([513, 1024, 2049, 5000])
        inner = self.trip(scope, k)
        exit = self.exit(inner)
        body = [f"if {k} % 701 == {self.pick([3, 700, 701])} {{ {exit} }}"]
        body.append(f"trace = trace * 3 + u32({k}) + u32({self.value(inner, 'index', 1)});")
        forms = [f"z..{length}", f"{length}..z step -1", f"-9..{3 * length} step abs(z) + 3"]
        forms.append(f"{2**31 - length}..{2**31 - 1} + z")
        loop = braces(f"for {k} in {self.pick(forms)}", body)
        if self.chance(0.3):
            loop = [f"var {k} = z;", *braces(f"while {k} < {length}", [f"{k} += 1;", *body])]
        return braces(f"if me % 61 == {self.pick([0, 1])}", loop)
