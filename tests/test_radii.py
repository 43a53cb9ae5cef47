import math

import pytest

from pyomo_dro.radii import finite_sample_radii, finite_sample_radius

CONSTANTS = {"c1": 2.0, "c2": 0.5, "tail_exponent": 1.5}


@pytest.mark.parametrize(("rows", "dimension", "power"), [(1000, 5, 5), (1000, 1, 2), (3, 5, 1.5)])
def test_the_radius_makes_the_tail_bound_equal_the_significance(rows, dimension, power):
    radius = finite_sample_radius(rows, dimension, significance=0.1, **CONSTANTS)
    assert 2.0 * math.exp(-0.5 * rows * radius**power) == pytest.approx(0.1)


def test_two_radii_share_the_significance():
    first, second = finite_sample_radii((100, 400), 4, shift=0.3, c1=(2, 3), c2=0.5, tail_exponent=2, split=0.2)
    assert 2 * math.exp(-50 * first**4) == pytest.approx(0.01)
    assert 3 * math.exp(-200 * (second - 0.3) ** 4) == pytest.approx(0.04)


@pytest.mark.parametrize("bad", [{"significance": 1}, {"tail_exponent": 1}, {"c1": 0}, {"c2": math.inf}])
def test_bad_constants(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        finite_sample_radius(10, 2, **CONSTANTS | bad)
