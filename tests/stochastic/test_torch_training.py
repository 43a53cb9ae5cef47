import math
from functools import partial

import numpy as np
import pytest

from pyomo_dro.divergences import KL, AbsoluteValue, ChiSquared, CVaR, Divergence, Hinge
from pyomo_dro.stochastic import FixedLevel, Multilevel, certainty_equivalent, gradient_norm, gradient_variance

torch = pytest.importorskip("torch")

from pyomo_dro.stochastic.torch import (  # noqa: E402
    RegularizedAdversarialLoss,
    fast_gradient,
    input_gradients,
    iterated_fast_gradient,
    penalized_wasserstein,
)


class OwnKL(Divergence):
    conjugate, density = staticmethod(KL(0.3).conjugate), staticmethod(KL(0.3).density)


DIVERGENCES = [KL(0.3), ChiSquared(0.6), CVaR(0.3), AbsoluteValue(0.4), Hinge(0.9), OwnKL()]
NORMS = [1, 2, math.inf]
ENTROPY = torch.nn.CrossEntropyLoss(reduction="none")
SLOPE = torch.tensor([3.0, -4.0, 1.0])


def linear(points):
    return points @ SLOPE


def identity(outputs):
    return outputs


@pytest.fixture
def batch():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 5), torch.nn.ELU(), torch.nn.Linear(5, 3))
    return model, torch.rand(16, 2, 3), torch.randint(3, (16,))


@pytest.mark.parametrize("divergence", DIVERGENCES, ids=type)
def test_tensors_give_what_arrays_give(divergence):
    losses, base = np.random.default_rng(0).normal(size=(4, 5)), [0.1, 0, 0.4, 0.2, 0.3]
    expected, tensor = divergence.worst_case(losses, base), torch.tensor(losses, requires_grad=True)
    for probabilities in (base, torch.tensor(base, dtype=torch.float64)):
        risk, weights = divergence.worst_case(tensor, probabilities)
        np.testing.assert_allclose(risk.detach(), expected.risk, atol=1e-12)
        np.testing.assert_allclose(weights, expected.weights, atol=1e-12)
    assert torch.autograd.gradcheck(lambda t: divergence.worst_case(t, base).risk, tensor, fast_mode=True)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("divergence", DIVERGENCES, ids=type)
def test_nothing_is_made_on_the_default_device(batch, divergence, norm):
    model, X, y = batch
    with torch.device("meta"):  # a tensor made without the inputs' device would hold no data
        criterion = RegularizedAdversarialLoss(model, ENTROPY, divergence, radius=1, norm=norm, estimator=Multilevel(2))
        attacked = fast_gradient(model, ENTROPY, X, y, radius=0.1, norm=norm)
        value = criterion(attacked, y) + certainty_equivalent(X, divergence, radius=1, norm=norm, draws=8).sum()
    assert (value.device, value.dtype, value.isfinite()) == (X.device, torch.float32, True)


@pytest.mark.parametrize("estimator", [FixedLevel(3), Multilevel(4)])
def test_backward_gives_the_derivative_of_the_estimate(batch, estimator):
    _, X, y = batch

    def value(matrix):
        torch.manual_seed(1)
        return RegularizedAdversarialLoss(
            lambda points: points.flatten(1) @ matrix, ENTROPY, ChiSquared(0.2), radius=0.5, estimator=estimator
        )(X.double(), y)

    assert torch.autograd.gradcheck(value, torch.randn(6, 3, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("estimator", [FixedLevel(8), Multilevel(10)])
def test_risk_of_a_linear_loss_on_the_cube(estimator):
    torch.manual_seed(0)
    criterion = RegularizedAdversarialLoss(
        linear, identity, KL(1), radius=0.3, norm=math.inf, estimator=estimator, reduction="none"
    )
    risk = criterion(torch.zeros(int(200_000 / estimator.mean_draws), 3))
    exact = torch.log(torch.sinh(0.3 * SLOPE) / (0.3 * SLOPE)).sum()
    assert abs(risk.mean() - exact) < 4 * risk.std() / len(risk) ** 0.5 < 0.15 * exact


def test_radius_zero_is_the_plain_loss(batch):
    model, X, y = batch
    for reduction in ("mean", "sum", "none"):
        criterion = RegularizedAdversarialLoss(model, ENTROPY, KL(1e6), radius=0, reduction=reduction)
        torch.testing.assert_close(criterion(X, y), torch.nn.functional.cross_entropy(model(X), y, reduction=reduction))
    criterion = RegularizedAdversarialLoss(model, torch.nn.MSELoss(reduction="none"), KL(1e-6), radius=0)
    torch.testing.assert_close(criterion(X, X[:, 0]), torch.nn.functional.mse_loss(model(X), X[:, 0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_model_sees_bounded_inputs_of_the_same_dtype(batch, dtype):
    model, X, y = batch
    seen = []
    model.to(dtype).register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    RegularizedAdversarialLoss(model, ENTROPY, KL(1), radius=1, bounds=(0, 1))(X.to(dtype), y).backward()
    (points,) = seen
    assert (points.shape, points.dtype, points.min(), points.max()) == ((128, 2, 3), dtype, 0, 1)


def test_training_shrinks_a_regression_slope_to_the_known_optimum():
    """A huge strength is training with noise, whose optimal slope is E x^2 / (E x^2 + radius^2 / 3)."""
    torch.manual_seed(0)
    model, X = torch.nn.Linear(1, 1, bias=False), torch.tensor([[-1.0], [1.0]]).repeat(200, 1)
    criterion = RegularizedAdversarialLoss(model, torch.nn.MSELoss(reduction="none"), KL(1e6), radius=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(40):
        optimizer.zero_grad()
        criterion(X, X).backward()
        optimizer.step()
    assert model.weight.item() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("scale", [1, 1e-30])
@pytest.mark.parametrize(
    "attack", [fast_gradient, iterated_fast_gradient, partial(iterated_fast_gradient, step_size=0.2)]
)
def test_attacks_are_exact_for_a_linear_loss(attack, scale, norm):
    with torch.no_grad():
        points = attack(linear, lambda outputs: scale * outputs, torch.ones(2, 3), radius=0.5, norm=norm) - 1
    torch.testing.assert_close(torch.linalg.vector_norm(points, norm, dim=1), torch.full((2,), 0.5))
    torch.testing.assert_close(linear(points), torch.full((2,), 0.5 * {1: 4, 2: 26**0.5, math.inf: 8}[norm]))


@pytest.mark.parametrize("norm", NORMS)
def test_attacks_stay_in_bounds_and_leave_the_model_alone(batch, norm):
    model, X, y = batch
    before = X.clone()
    points = iterated_fast_gradient(model, ENTROPY, X, y, radius=0.6, norm=norm, step_size=0.2, bounds=(0, 1))
    assert torch.linalg.vector_norm((points - X).flatten(1), norm, dim=1).max() <= 0.6 + 1e-6
    assert 0 <= points.min() <= points.max() <= 1
    assert torch.all(ENTROPY(model(points), y) > ENTROPY(model(X), y))
    assert torch.equal(X, before)
    assert not points.requires_grad
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(fast_gradient(lambda x: 0 * x, identity, X, radius=1, norm=norm), X)


def test_attacks_work_in_inference_mode(batch):
    model, X, y = batch
    expected = fast_gradient(model, ENTROPY, X, y, radius=0.1)
    with torch.inference_mode():
        assert torch.equal(fast_gradient(model, ENTROPY, X.clone(), y.clone(), radius=0.1), expected)


def test_penalized_wasserstein_finds_the_maximum_of_a_quadratic():
    X = torch.tensor([[1.0, -2.0]])
    points = penalized_wasserstein(lambda z: (z**2).sum(dim=1), identity, X, penalty=5, steps=60)
    torch.testing.assert_close(points, X * 5 / 4)


def test_regularizers_can_be_trained_on(batch):
    _, X, y = batch

    def penalties(matrix):
        gradients = input_gradients(lambda x: x.flatten(1) @ matrix, ENTROPY, X.double(), y, create_graph=True)
        return (
            gradient_norm(gradients, radius=0.1),
            gradient_variance(gradients, KL(1), radius=0.1),
            certainty_equivalent(gradients, KL(0.1), radius=0.1),
            certainty_equivalent(gradients, KL(0.1), radius=0.1, norm=1),
        )

    assert torch.autograd.gradcheck(penalties, torch.randn(6, 3).double().requires_grad_(), fast_mode=True)


def test_bad_torch_input(batch):
    model, X, y = batch
    make = partial(RegularizedAdversarialLoss, model, divergence=KL(1), radius=1)
    for call, message in [
        (lambda: make(torch.nn.CrossEntropyLoss())(X, y), 'reduction="none"'),
        (lambda: make(ENTROPY)(X.long(), y), "floating point"),
        (lambda: make(ENTROPY)(X.numpy(), y), "must be tensors"),
        (lambda: make(ENTROPY)(X[:3], y), "3 inputs"),
        (lambda: make(ENTROPY)(X[:0], y[:0]), "non-empty"),
        (lambda: make(ENTROPY, bounds=(0, 1))(255 * X, y), "within bounds"),
        (lambda: make(ENTROPY, norm=3), "norm"),
        (lambda: make(ENTROPY, reduction="max"), "reduction"),
        (lambda: penalized_wasserstein(model, ENTROPY, X, y, penalty=0), "penalty"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
