"""Random chains of operations give the same values as on plain arrays."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from pyomo_dro.program import Program, stack

OPERATIONS = ["add", "scale", "select", "matrix", "sparse", "stack", "sum", "constant"]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.lists(st.sampled_from(OPERATIONS), max_size=8))
def test_operations_agree_with_arrays(seed, operations):
    rng, program = np.random.default_rng(seed), Program()
    groups = [program.variables(count) for count in (1, 3, 4)]
    x = rng.normal(size=program.size)
    pool = [(group, group(x)) for group in groups]
    for operation in operations:
        (a, u), (b, v) = (pool[k] for k in rng.integers(len(pool), size=2))
        rows, matrix = rng.integers(a.size, size=rng.integers(1, 5)), rng.normal(size=(rng.integers(1, 5), a.size))
        match operation:
            case "add" if a.size == b.size or 1 in (a.size, b.size):
                pool.append((a - b, u - v))
            case "scale":
                pool.append((matrix[0] * a, matrix[0] * u))
            case "select":
                pool.append((a[rows], u[rows]))
            case "matrix":
                pool.append((matrix @ a, matrix @ u))
            case "sparse":
                pool.append((a.premultiplied(sp.csr_array(matrix)), matrix @ u))
            case "stack":
                pool.append((stack([a, 2.0, b]), np.concatenate([u, [2], v])))
            case "sum":
                pool.append((a.sum(), u.sum(keepdims=True)))
            case "constant":
                pool.append((matrix[0] - a, matrix[0] - u))
    for expression, expected in pool:
        assert expression(x) == pytest.approx(expected)
        assert expression.to_sparse(program.size) @ x + expression.constants() == pytest.approx(expected)
