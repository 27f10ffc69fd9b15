"""Threads as generators, which yield where they must meet others."""

import functools
import itertools
import math

from .compounds import vector
from .scalars import Scalar, apply, highest, lowest, make

# The name under which a thread finds its group's shared arrays. No program can spell it.
SHARED = "shared arrays"
IDS = ["thread_id", "group_id", "global_id", "group_count", "group_size", "lane_id", "subgroup_id"]
# Likewise its number in the grid and in its group, for partitions.
NUMBERS = "thread numbers"
IDS += [SHARED, NUMBERS]
# What a thread yields with a function that is to run once for its whole subgroup.
ONCE = "once"
COMBINERS = {"add": "+", "mul": "*", "min": "min", "max": "max", "and": "&", "or": "|", "xor": "^"}


def alone(thread):
    """Runs code that meets no other thread."""
    try:
        next(thread)
    except StopIteration as end:
        return end.value
    raise AssertionError("only the threads of a group can cooperate")


def _points(extents):
    """With x fastest."""
    return [point[::-1] for point in itertools.product(*map(range, extents[::-1]))]


def _vector(numbers):
    return vector(Scalar("index", number) for number in numbers)


def grid(counts, sizes, subgroup_size):
    """For each group, the built-in names of each of its threads."""
    counts, sizes = [*counts, 1, 1][:3], [*sizes, 1, 1][:3]
    for before, group in enumerate(_points(counts)):
        common = {"group_id": _vector(group), SHARED: {}}
        common |= {"group_count": _vector(counts), "group_size": _vector(sizes)}
        yield [
            {
                **common,
                "thread_id": _vector(thread),
                "global_id": _vector(map(lambda g, n, t: g * n + t, group, sizes, thread)),
                NUMBERS: (before * math.prod(sizes) + number, number),
                "lane_id": Scalar("index", number % subgroup_size),
                "subgroup_id": Scalar("index", number // subgroup_size),
            }
            for number, thread in enumerate(_points(sizes))
        ]


def _resume(thread, answer):
    try:
        return thread.send(answer)
    except StopIteration:
        return None, None, None


def _to_barrier(lanes):
    """Runs a subgroup, and gives the barrier at which it stopped, or None at its end."""
    answers = [None] * len(lanes)
    while True:
        names, nodes, arguments = zip(*map(_resume, lanes, answers), strict=True)
        assert len(set(nodes)) == 1, "the lanes of a subgroup went different ways"
        if names[0] in (None, "barrier"):
            return nodes[0]
        if names[0] == ONCE:
            answers = [arguments[0]()] * len(lanes)
            continue
        operation = OPERATIONS[names[0]]
        values = [given[0] for given in arguments]
        answers = [
            operation(values, lane, *(more.value for more in given[1:]))
            for lane, given in enumerate(arguments)
        ]


def together(threads, subgroup_size):
    subgroups = [threads[i : i + subgroup_size] for i in range(0, len(threads), subgroup_size)]
    while (barriers := set(map(_to_barrier, subgroups))) != {None}:
        assert len(barriers) == 1, "the threads of a group stopped at different barriers"


def _nearby(values, lane, source):
    return values[source if 0 <= source < len(values) else lane]


def _combine(name, count, values, lane):
    dtype, taken = values[0].type, values[: count(lane)]
    if taken:
        return functools.reduce(functools.partial(apply, COMBINERS[name]), taken)
    if name in ("min", "max"):
        return Scalar(dtype, (highest if name == "min" else lowest)(dtype))
    return make(dtype, {"mul": 1, "and": -1}.get(name, 0))


# Each takes the first argument of every lane, this lane's number, and its other argument.
OPERATIONS = {
    "barrier": None,
    "subgroup_any": lambda values, _: Scalar("bool", any(v.value for v in values)),
    "subgroup_all": lambda values, _: Scalar("bool", all(v.value for v in values)),
    "subgroup_ballot": lambda values, _: make(
        "u64", sum(v.value << i for i, v in enumerate(values))
    ),
    "subgroup_broadcast": lambda values, _, source: values[source % len(values)],
    "subgroup_shuffle": lambda values, _, source: values[source % len(values)],
    "subgroup_shuffle_xor": lambda values, lane, mask: values[(lane ^ mask) % len(values)],
    "subgroup_shuffle_up": lambda values, lane, delta: _nearby(values, lane, lane - delta),
    "subgroup_shuffle_down": lambda values, lane, delta: _nearby(values, lane, lane + delta),
}
_COUNTS = {"": lambda _: None, "inclusive_": lambda lane: lane + 1, "exclusive_": lambda lane: lane}
OPERATIONS |= {
    f"subgroup_{kind}{name}": functools.partial(_combine, name, count)
    for kind, count in _COUNTS.items()
    for name in COMBINERS
}
