"""Seeded random programs against the interpreter. KILN_SEEDS=100..400 chooses other seeds."""

import itertools
import os
import random

import pytest
from device import numbered
from programs import Program
from reference.interpreter import TooLong

SEEDS = range(*map(int, os.environ.get("KILN_SEEDS", "0..40").split("..")))
# In statements. A loop whose bounds wrap may have 2^63 trips.
STEPS = 60_000


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(device, seed):
    for attempt in itertools.count():
        rng = random.Random(f"{seed} {attempt}")
        program = Program(rng, device.subgroup_size, device.tiles, device.lacks)
        # pytest shows the output only if the test fails.
        listing = f"KILN_SEEDS={seed}..{seed + 1}\n{numbered(program.source)}"
        try:
            expected = device.interpret(program.source, program.arguments, STEPS)
        except TooLong:
            continue
        except BaseException:
            print(listing)
            raise
        print(listing)
        for name, argument in program.arguments.items():
            print(name, "=", argument)
        device.check(program.source, program.arguments, expected)
        return
