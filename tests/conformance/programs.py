"""Random programs with their arguments, free of races by construction.

In one launch an array is only read, or only updated by operators that commute, or has each of its
elements belong to one iteration. Every program has these names:

    z      an `index` argument near 0, which the compiler cannot fold
    me     a number that differs between iterations
    trace  a hash of the path taken and the values met, stored at the end of an iteration
"""

import math

from aggregates import Aggregates
from expressions import Scope
from reference.arrays import Array
from reference.scalars import FLOATS, make
from statements import braces

SHAPES = [(1,), (5,), (16,), (37,), (67,), (259,), (1, 9), (7, 1), (3, 16), (5, 7), (4, 20), (9, 3)]
SHAPES += [(2, 3, 4), (3, 2, 9), (2, 2, 16), (4, 1, 3)]
THREADS = {1: [(7,), (32,), (64,)], 2: [(4, 8), (8, 8), (3, 5)], 3: [(2, 2, 8), (1, 3, 2)]}


class Program(Aggregates):
    def __init__(self, random, subgroup_size, tiles, lacks):
        super().__init__(random, lacks)
        self.subgroup_size, self.tiles = subgroup_size, tiles
        self.arguments, self.parameters = {}, {}
        # Views that are not contiguous turn off the fastest paths, so some programs have none.
        self.odd_views = self.pick([0, 0, 0.3, 0.8])
        shape = self.pick(SHAPES)
        self.grid = list("dhw"[-len(shape) :])
        self.sizes = dict(zip(self.grid, shape, strict=True))
        self.sizes |= {"m": self.pick([1, 3, 8, 13]), "bins": self.pick([1, 5, 64, 2049])}
        self.top = Scope(scalars=dict.fromkeys([*self.grid, "m"], "index"))
        self.add_inputs()
        lines = self.definitions() + self.table() + self.function() + self.function()
        grouped = self.chance(0.3)
        head, body = self.workgroup() if grouped else ("", self.loops())
        signature = ",\n    ".join(f"{name}: {text}" for name, text in self.parameters.items())
        if self.chance(0.25):
            lines += braces(f"kernel work({signature}){head}", body)
            lines += braces(f"graph main({signature})", self.graph())
        else:
            lines += braces(f"kernel main({signature}){head}", body)
        self.source = "\n".join(lines)

    # Arguments

    def view(self, dtype, shape):
        """Random elements, perhaps reversed, spread out, transposed and off alignment."""
        odd = self.chance(self.odd_views)
        axes = list(reversed(range(len(shape))))
        if odd and self.chance(0.4):
            self.random.shuffle(axes)
        strides, size = [0] * len(shape), 1
        offset = start = self.pick([0, 1, 3, 4, 16]) if odd else 0
        for axis in axes:
            strides[axis] = size * (self.pick([1, 1, 1, 2, -1, -3]) if odd else 1)
            offset -= min(strides[axis], 0) * (shape[axis] - 1)
            size = abs(strides[axis]) * shape[axis]
            size += self.pick([0, 0, 1, -size % 16]) if odd else 0
        buffer = [make(dtype, self.number(dtype)).value for _ in range(start + size + 3)]
        return Array(dtype, buffer, tuple(shape), tuple(strides), offset)

    def array(self, access, dtype, extents):
        name = self.name({"": "a", "mut ": "y", "out ": "o"}[access])
        shape = [eval(extent, {}, self.sizes) for extent in extents]
        self.parameters[name] = f"{access}[{', '.join(extents)}]{dtype}"
        self.arguments[name] = self.view(dtype, shape)
        return name

    def add_inputs(self):
        others = [self.grid, self.grid[::-1], self.grid[-1:], ["m", self.grid[0]], ["4"], []]
        for extents in [self.grid, ["m"], *self.random.sample(others, 2)]:
            dtype = self.pick(self.types)
            self.top.arrays[self.array("", dtype, extents)] = dtype, extents
        numbers = {"z": ("index", self.pick([0, 0, 0, 1, -1, 2]))}
        for dtype in ["index", self.pick(self.types)]:
            numbers[self.name("s")] = dtype, self.number(dtype)
        for name, (dtype, number) in numbers.items():
            self.parameters[name] = self.top.scalars[name] = dtype
            self.arguments[name] = make(dtype, number)

    def add_output(self, scope, counters, dtype):
        """Gives each iteration one or more elements of a new array."""
        extents, places = list(self.grid), list(counters)
        axis = self.random.randrange(len(places))
        choice = self.random.randrange(10)
        lasts = [places.pop()]
        if choice == 0:
            lasts = [f"w - 1 - {lasts[0]}"]
        elif choice == 1:
            count = self.pick([2, 3, 4])
            extents[-1] = f"{count} * w"
            lasts = [
                f"{count} * {lasts[0]} + {k}" for k in range(count) if k == 1 or self.chance(0.8)
            ]
        elif choice == 2:
            count = self.pick([2, 3, 4])
            extents.append(str(count))
            places, lasts = list(counters), [str(k) for k in range(count)]
        elif choice == 3:
            extents[-1] = "w + 3"
            lasts = [f"{lasts[0]} + {self.pick([1, 3, 4 if self.risk else 2])}"]
        elif choice == 4:
            extents[axis], extents[-1] = extents[-1], extents[axis]
            places = list(counters)
            places[axis], places[-1] = places[-1], places[axis]
            lasts = [places.pop()]
        name = self.array(self.pick(["mut ", "out "]), dtype, extents)
        elements = [f"{name}[{', '.join([*places, last])}]" for last in lasts]
        scope.own += [(element, dtype) for element in elements]
        return name, extents, elements

    def aggregate_outputs(self, scope, counters):
        """Gives each iteration a vector of a new array, or a partition of one."""
        dtype, size = self.integer_type(), self.pick([2, 3, 4])
        if self.chance(0.4):
            name = self.array("mut ", dtype, [*self.grid, str(size)])
            self.parameters[name] = f"mut [{', '.join(self.grid)}]vec<{dtype}, {size}>"
            element = f"{name}[{', '.join(counters)}]"
            scope.own += [(f"{element}.y", dtype), (f"{element}[{size - 1}]", dtype)]
            return [f"{element} {self.pick(['', '+', '*'])}= {self.vector(scope, dtype, size)};"]
        sizes = {"i0": str(size), "i1": "2"} | {f"t{i}": n for i, n in enumerate(self.grid[::-1])}
        order = self.random.sample(list(sizes), len(sizes))
        padding, offset = [self.pick([0, 0, 1]) for _ in order], self.pick([0, 0, 3])
        length = " * ".join(f"({sizes[d]} + {p})" for d, p in zip(order, padding, strict=True))
        spare = 0 if self.chance(self.risk) else offset
        name, mine = self.array("mut ", dtype, [f"{length} + {spare}"]), self.name("p")
        thread = "0"
        for counter, extent in zip(counters, self.grid, strict=True):
            thread = f"({thread}) * {extent} + {counter}"
        scope.own += [(f"{mine}[{i}, {self.pick([0, 1])}]", dtype) for i in range(size)]
        digits = ", ".join(self.pick(["", "", "-"]) + digit for digit in order)
        return [
            f"let {mine} = partition({name}, locals = [{size}, 2], order = [{digits}],",
            f"    threads = [{', '.join(self.grid[::-1])}], padding = {padding},",
            f"    offset = {offset}, thread = {thread});",
            f"{mine}[{self.subscript(scope, str(size))}, 1] += {self.value(scope, dtype, 1)};",
        ]

    def operators(self, dtype):
        """Some that commute with one another."""
        if dtype == "bool":
            return self.pick("&|^")
        families = [["min"], ["max"]] if self.has_atomics(dtype) else []
        families += [["+", "-"]] * (0 if dtype in ("f16", "bf16") else 3)
        return self.pick(families + ([] if dtype in FLOATS else ["&", "|", "^"]))

    def add_totals(self, scope):
        for _ in range(self.pick([0, 0, 1, 2])):
            dtype = self.pick(self.types)
            operators = self.operators(dtype)
            extents = self.pick([[], [], ["bins"], ["bins"], self.grid[:1], ["3", "m"]])
            access = "mut " if operators[0] in ("min", "max", "&") else self.pick(["mut ", "out "])
            scope.totals.append((self.array(access, dtype, extents), dtype, extents, operators))

    # Declarations

    def table(self):
        dtype, length = self.integer_type(), self.pick([1, 3, 8])
        if self.chance(0.6):
            return []
        self.top.arrays["TABLE"] = dtype, [str(length)]
        return [f"const TABLE: [{length}]{dtype} = {[self.number(dtype) for _ in range(length)]};"]

    def begin(self, scope, me):
        scope.scalars |= {"me": "index", "trace": "u32"}
        scope.variables.append("trace")
        return [f"let me = {me};", "var trace = u32(1);"]

    def function(self):
        if self.chance(0.5):
            return []
        name, result, given = self.name("fun"), self.integer_type(), self.pick(self.types)
        element = self.pick([t for t, extents in self.top.arrays.values() if len(extents) == 1])
        scope = Scope(scalars={"n": "index", "z": "index", "p": given}, depth=2)
        scope.arrays["x"] = element, ["n"]
        scope.exits.append(f"return {result}")
        body = [*self.begin(scope, "index(q)"), *self.block(scope, 2)]
        body.append(f"return {result}(trace) + {self.value(scope, result, 1)};")
        self.functions[name] = [result, [element], given, "index"]
        return braces(
            f"fn {name}(x: [n]{element}, p: {given}, q: index, z: index) -> {result}", body
        )

    # Bodies

    def iteration(self, scope, counters):
        """The statements of one point of the grid, and the arrays that they write."""
        scope.within += list(zip(counters, self.grid, strict=True)) * 2
        written, ends = {}, []
        for dtype in ["u32", *(self.pick(self.types) for _ in range(self.pick([0, 1, 2])))]:
            name, extents, elements = self.add_output(scope, counters, dtype)
            written[name] = dtype, extents
            ends += [(element, dtype) for element in elements]
        self.add_totals(scope)
        lines = self.aggregate_outputs(scope, counters) if self.more_kinds else []
        lines += self.block(scope, self.pick([0, 2, 3, 5]))
        lines += [line for _ in scope.totals for line in self.update(scope)]
        (first, _), *rest = ends
        lines.append(f"{first} {self.pick(['', '', '^'])}= trace + {self.value(scope, 'u32', 1)};")
        lines += [f"{element} = {self.value(scope, dtype)};" for element, dtype in rest]
        return lines, written

    def elementwise(self, counters):
        """A body that uses the counters as nothing but subscripts, so that its ranges can join."""
        at = ", ".join(counters)
        given = [name for name, (_, extents) in self.top.arrays.items() if extents == self.grid]
        lines, written = [], {}
        for dtype in self.random.sample([t for t in self.types if t != "bool"], 2):
            name = self.array(self.pick(["mut ", "out "]), dtype, self.grid)
            a, b = (f"{dtype}({self.pick(given)}[{at}])" for _ in range(2))
            lines.append(f"{name}[{at}] {self.pick(['', '', '+'])}= {a} - max({b}, {dtype}(z));")
            written[name] = dtype, self.grid
        return lines, written

    def loops(self):
        lines = []
        for _ in range(self.pick([1, 1, 2])):
            scope, ranges = self.top.inner(), []
            counters = [self.name("c") for _ in self.grid]
            for counter, n in zip(counters, self.grid, strict=True):
                ends = [f"1..{n}", f"3..{n} - 1", f"abs(z)..{n}", f"0..{n} / 2"]
                ends.append(f"0..clamp({self.value(self.top, 'index', 1)}, 1, {n})")
                if self.chance(self.risk):
                    ends = [f"0..{n} + 1", f"-1..{n}", f"z..{n} + z"]
                ranges.append(f"{counter} in {self.pick([f'0..{n}'] * 10 + ends)}")
                scope.scalars[counter] = "index"
            scope.exits.append("continue")
            if self.chance(0.15):
                body, written = self.elementwise(counters)
            else:
                body = self.begin(scope, " + 17 * ".join(counters))
                statements, written = self.iteration(scope, counters)
                body += statements
            lines += braces(f"parallel {', '.join(ranges)}", body)
            self.top.arrays |= {
                name: (t, [f"({e})" for e in x]) for name, (t, x) in written.items()
            }
            self.top.arrays |= {
                name: kind for name, kind in written.items() if kind[1] == self.grid
            }
        return lines

    def workgroup(self):
        sizes = self.pick(THREADS[len(self.grid)])
        count, axes = math.prod(sizes), "zyx"[-len(sizes) :]
        scope = self.top.inner()
        counters = [self.name("c") for _ in axes]
        lines = [f"let {i} = global_id.{axis};" for i, axis in zip(counters, axes, strict=True)]
        lines.append(
            "let t = (thread_id.z * group_size.y + thread_id.y) * group_size.x + thread_id.x;"
        )
        lines += self.begin(scope, "t + 64 * (group_id.x + group_count.x * group_id.y)")
        scope.scalars |= dict.fromkeys([*counters, "t"], "index")
        scope.within.append(("t", str(count)))
        for _ in range(self.pick([1, 2])):
            lines += self.exchange(scope, count)
        # The interpreter takes long over each product, so there must be few groups.
        few = math.prod(-(-self.sizes[n] // k) for n, k in zip(self.grid, sizes, strict=True)) < 4
        if self.tiles and few and count % self.subgroup_size == 0 and self.chance(0.8):
            lines += self.tile_product(scope, self.pick(self.tiles), count)
        inside = " && ".join(f"{i} < {n}" for i, n in zip(counters, self.grid, strict=True))
        if self.chance(0.5):
            lines += braces(f"if {inside}", self.iteration(scope.inner(), counters)[0])
        else:
            scope.exits.append("return")
            lines += [f"if !({inside}) {{ return; }}", *self.iteration(scope, counters)[0]]
        groups = [f"ceil_div({n}, {size})" for n, size in zip(self.grid, sizes, strict=True)]
        threads = ", ".join(map(str, sizes[::-1]))
        return f"\n    groups({', '.join(groups[::-1])}) threads({threads})", lines

    def exchange(self, scope, count):
        """Threads write shared memory, meet, read any of it, and meet again; perhaps in a loop."""
        name, dtype = self.name("g"), self.pick(self.types)
        writing, reading = scope.inner(), scope.inner()
        if self.chance(0.6):
            extents = [str(count + self.pick([0, 1]))]
            writing.own.append((f"{name}[{self.pick(['t', f'{count - 1} - t'])}]", dtype))
            write = self.store
        else:
            extents = self.pick([["1"], ["5"], ["2", "3"]])
            writing.totals.append((name, dtype, extents, self.operators(dtype)))
            write = self.update
        reading.arrays[name] = dtype, extents
        lines = [*self.block(writing, 1), *write(writing), "barrier();", *self.block(reading, 1)]
        lines += [f"trace += u32({self.element(reading, name, extents)});", "barrier();"]
        if count % self.subgroup_size == 0 and self.chance(0.5):
            value = self.value(scope, self.integer_type(), 1)
            operation = self.pick(["subgroup_add", "subgroup_max", "subgroup_xor"])
            lines.append(f"trace ^= u32({operation}({value}));")
        if self.chance(0.4):
            trips = self.pick(["2", "z + 2", "group_id.x % 3", "m % 4"])
            lines = braces(f"for {self.name('k')} in 0..{trips}", lines)
        return [f"shared {name}: [{', '.join(extents)}]{dtype};", *lines]

    def graph(self):
        """Calls the kernel on views of the arguments, or on temporaries."""
        lines, operands = [], []
        for name, text in self.parameters.items():
            rank = len(self.arguments[name].shape) - ("vec<" in text) if "[" in text else 0
            if rank and self.chance(0.3):
                name += f"[{', '.join(self.pick(['..', '.. step -1']) for _ in range(rank))}]"
            elif rank and text.startswith("[") and self.chance(0.2):
                lines += [f"var t{name}: {text};", f"copy({name}, t{name});"]
                name = f"t{name}"
            operands.append(name)
        call = [f"work({', '.join(operands)});"]
        return lines + (braces("for round in 0..z + 2", call) if self.chance(0.3) else call)
