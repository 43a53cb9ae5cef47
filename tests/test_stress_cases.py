"""Awkward random models, recomputed independently. These seeds once gave a false bound or cycled."""

import pytest

from benchmarks.stress.__main__ import outcomes


@pytest.mark.parametrize("seed", [10247, 11268, *range(20)])
def test_the_answer_is_certified_and_right(seed):
    _, here, _, _, note = outcomes(seed)
    assert here in ("right", "no minimiser"), note
