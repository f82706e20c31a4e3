import os

import pytest

from tests.simulator.differential import assert_same, compiled, described
from tests.simulator.programs import program

PROGRAMS = int(os.environ.get("SOT_RANDOM_PROGRAMS", 200))


@pytest.mark.parametrize("part", range(4))
def test_random_programs_have_the_same_result_effects_and_exception(part):
    effects = 0
    for seed in range(part, PROGRAMS, 4):
        source = program(seed)
        main = compiled(source, described=described)
        effects += len(assert_same(main, f"seed {seed}:\n{source}")["effects"])
    assert effects > PROGRAMS // 4
