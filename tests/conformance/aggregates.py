"""Random code for programs.py on vectors, matrices, structs, packs and tiles."""

from statements import Statements, braces


class Aggregates(Statements):
    def definitions(self):
        """Half of the programs keep to scalars, which more of the passes can see through."""
        if self.chance(0.5):
            return []
        self.more_kinds = [self.use_vector, self.use_matrix, self.use_struct, self.use_pack]
        self.fields = self.integer_type(), self.integer_type()
        count, place = self.fields
        return [
            f"struct Pair {{ count: {count}, place: vec<{place}, 2> }}",
            "fn turn(p: Pair, by: mut Pair) -> Pair {",
            "  by.place = p.place.yx - by.place;",
            "  return Pair(place = by.place * 3, count = p.count ^ by.count);",
            "}",
            "fn flat<T>(x: [..s]T, at: index) -> T { return x[floor_mod(at, s)]; }",
            "fn along<T, const AXIS = 0>(x: [..a, n, ..b]T, at: index) -> T {",
            "  return x[floor_mod(at, a), floor_mod(at + rank(x), n), floor_mod(at, b)];",
            "}",
        ]

    def vector(self, scope, dtype, size, depth=1):
        if depth == 0:
            parts = ", ".join(self.value(scope, dtype, 0) for _ in range(size))
            return self.pick([f"vec({parts})", f"vec<{dtype}, {size}>({parts})"])
        a, b = (self.vector(scope, dtype, size, depth - 1) for _ in range(2))
        numbers = f"vec({', '.join(str(self.number(dtype)) for _ in range(size))})"
        other = self.pick([b, b, numbers, self.value(scope, dtype, 0)])
        letters = "".join(self.random.choices("xyzw"[:size], k=size))
        forms = [f"({a} {self.pick('+-*/%&|^')} {other})"] * 3
        forms += [f"{a}.{letters}", f"max({a}, {other})", f"select({a} < {other}, {b}, -{a})"]
        forms += [f"{dtype}({self.vector(scope, self.integer_type(), size, 0)})"]
        return self.pick(forms + [f"cross({a}, {b})"] * (size == 3))

    def part(self, scope, name, extents):
        """A constant subscript that is out of range would be a compile error, so z hides it."""
        hide = " + z - z" if self.risk else ""
        return (
            f"{name}[{', '.join(f'index({self.subscript(scope, e, 0)}){hide}' for e in extents)}]"
        )

    def use_vector(self, scope):
        name, dtype, size = self.name("e"), self.integer_type(), self.pick([2, 3, 4])
        lines = [f"var {name} = {self.vector(scope, dtype, size)};"]
        if self.chance(0.5):
            letters = "".join(self.random.sample("xyzw"[:size], 2))
            lines.append(f"{name}.{letters} += {self.vector(scope, dtype, 2, 0)};")
        lines += self.change(scope, self.part(scope, name, [str(size)]), dtype)
        total = f"dot({name}, vec({', '.join('1357'[:size])}))"
        return [
            *lines,
            self.digest(f"{total} + {self.part(scope, name, [str(size)])}", dtype),
        ]

    def use_matrix(self, scope):
        name, dtype = self.name("x"), self.integer_type()
        rows, columns = self.pick([2, 3]), self.pick([2, 3])
        left, right = (self.vector(scope, dtype, size, 0) for size in (rows, columns))
        given = ", ".join(self.vector(scope, dtype, columns, 0) for _ in range(rows))
        made = self.pick([f"outer({left}, {right})", f"mat<{dtype}, {rows}, {columns}>({given})"])
        extents = [str(rows), str(columns)]
        results = [f"dot({left}, {name} * {right})", f"({left} * {name}).y"]
        results += [f"({name} * transpose({name}))[1, 0]", self.part(scope, name, extents)]
        return [
            f"var {name} = {made};",
            *self.change(scope, self.part(scope, name, extents), dtype),
            self.digest(self.pick(results), dtype),
        ]

    def use_struct(self, scope):
        (count, place), name, other = self.fields, self.name("r"), self.name("r")
        made = f"Pair({self.value(scope, count, 1)}, {self.vector(scope, place, 2, 0)})"
        return [
            f"var {other}: Pair;",
            f"{other}.place.x = {self.value(scope, place, 0)};",
            f"let {name} = select({self.condition(scope, 0)}, turn({made}, {other}), {other});",
            self.digest(f"{name}.count", count),
            self.digest(f"{name}.place.y - {other}.place.x", place),
        ]

    def use_pack(self, scope):
        name, (dtype, extents) = self.pick(list(scope.arrays.items()))
        view, at = self.pick([name, f"transpose({name})"]), self.value(scope, "index", 1)
        function = "flat"
        if extents and self.chance(0.6):
            function = f"along<AXIS = {self.random.randrange(-len(extents), len(extents))}>"
        return [self.digest(f"{function}({view}, {at})", dtype)]

    def tile_product(self, scope, shape, threads):
        """Each subgroup multiplies its own block of shared memory. All the sums are exact."""
        m, n, k, given, total = shape
        a, b, c, i, product = (self.name(prefix) for prefix in "gggkq")
        tall = self.pick([m, m, 2 * m])
        sides = [(a, tall + 1, k), (b, n, k + self.pick([0, 1]))]
        lines = [f"shared {c}: [{threads // self.subgroup_size}, {m}, {n}]{total};"]
        for name, rows, columns in sides:
            value = f"{given}(({i} * {self.pick([1, 5, 7])} / 2 + abs(z) + group_id.x) % 3)"
            lines.append(f"shared {name}: [{rows}, {columns}]{given};")
            store = f"{name}[{i} / {columns}, {i} % {columns}] = {value};"
            lines += braces(f"for {i} in t..{rows * columns} step {threads}", [store])
        row = "subgroup_id + z" if self.chance(self.risk) else "subgroup_id % 2"
        results = [product, f"{product} * 2 + {product}", f"max({product}, 9) - 3"]
        part = f"tile_part<{m}, {n}>({self.pick(results)}, {self.random.randrange(tall // m)}, 0)"
        return [
            *lines,
            "barrier();",
            f"let {product} = tile_mul_add(tile_load<tile_a<{given}, {tall}, {k}>>({a}, {row}, 0),",
            f"    tile_load<tile_b<{given}, {k}, {n}>>(transpose({b}), 0, 0),",
            f"    tile_c<{total}, {tall}, {n}>(abs(z)));",
            f"tile_store({c}, subgroup_id, 0, 0, {part});",
            "barrier();",
            self.digest(f"{c}[subgroup_id, t % {m}, t * 3 % {n}]", total),
        ]
