"""The first of the programs that scripts/test-programs tries."""

import pytest
from program_trials import try_program


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_is_verified_and_right(seed):
    outcome, detail = try_program(seed)
    assert outcome == "right", detail
