import numpy as np
import pytest
import torch

from genrecon.inverse.basis import DenseBasis, Grouped
from genrecon.inverse.energy import Data, Misfit
from genrecon.inverse.factored import factor
from genrecon.inverse.observed import PixelRange, observe
from genrecon.priors.generator import differentiable
from genrecon.schema.request import Request
from tests.parts import CPU, Linear, operator_of

SHAPE = (3, 8, 8)
RANDOM = np.random.RandomState(0)
BASE = RANDOM.standard_normal((30, 192))
OPERATORS = {
    "gaussian": ({"kind": "gaussian", "seed": 0}, 30, 30),
    "binary": ({"kind": "bernoulli", "seed": 0, "values": "binary"}, 30, 30),
    "hadamard": ({"kind": "hadamard", "split": True, "layout": "hwc"}, 60, 30),
    "mask with repeats": ({"kind": "mask", "indices": [4, 9, 4, 100]}, 4, 3),
    "downsample": ({"kind": "downsample", "factor": 4}, 12, 12),
    "badly scaled": (BASE * np.logspace(-5, 5, 30)[:, None], 30, 30),
    "repeated and blank rows": (np.vstack([BASE, BASE[:7], 0 * BASE[:1]]), 38, 30),
    "dependent in float32": ((RANDOM.standard_normal((40, 30)) @ BASE).astype(np.float32), 40, 30),
    "tall": (RANDOM.standard_normal((250, 192)), 250, 192),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_factors_give_the_coordinates_and_the_loss(name):
    sensing, m, rank = OPERATORS[name]
    operator, random = operator_of(sensing, SHAPE, m), np.random.RandomState(1)
    factored, pixel_range = factor(operator, CPU), PixelRange(-20, 235)
    basis = factored.basis
    assert basis.rank == rank
    torch.testing.assert_close(basis.rows @ basis.rows.T, torch.eye(rank), atol=1e-5, rtol=0)

    u, other = random.uniform(-1, 1, (2, 1, *SHAPE))
    y = operator.measure(pixel_range.pixels(u))
    exact = observed_of(factored, y, pixel_range, 0.0)
    torch.testing.assert_close(
        exact.target, basis.forward(torch.tensor(u).float().flatten(1)), atol=1e-4, rtol=0
    )

    y = y + 0.1 * np.abs(y).max() * random.standard_normal(y.shape)
    noisy = observed_of(factored, y, pixel_range, None)
    residual = (basis.forward(torch.tensor(other).float().flatten(1)) - noisy.target).double()
    loss = float((residual.square() / noisy.noise_shape).sum()) * noisy.unit**2 + noisy.outside[0]
    wanted = (
        (operator.to_real(y)[0] - operator.scale * operator.forward(pixel_range.pixels(other).reshape(1, -1)))
        ** 2
    ).sum()
    assert loss == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("sensing", [{"kind": "hadamard"}, {"kind": "mask", "seed": 0}])
def test_structured_operators_hold_no_matrix(sensing):
    factored = factor(operator_of(sensing, (3, 256, 256), 3 * 256 * 128), CPU)  # 155 GB as a matrix
    coordinates = torch.randn(1, factored.basis.rank)
    torch.testing.assert_close(
        factored.basis.forward(factored.basis.adjoint(coordinates)), coordinates, atol=1e-4, rtol=0
    )


def test_surplus_measurements_give_the_noise():
    operator = operator_of(np.vstack([BASE] * 10), SHAPE)
    y = operator.measure(np.full((1, *SHAPE), 0.5)) + 0.3 * np.random.RandomState(2).standard_normal(300)
    observed = observed_of(factor(operator, CPU), y, PixelRange(0, 1), None)
    assert observed.noise_std(observed.noise.item()) == pytest.approx(0.3, rel=0.15)


def test_only_random_subspaces_count_as_incoherent():
    shape, random = (1, 28, 28), np.random.RandomState(0)

    def incoherent(sensing, m=None):
        return factor(operator_of(sensing, shape, m), CPU).incoherent

    for seed, m in enumerate([12, 25, 49, 98, 196, 700] * 2):
        assert incoherent({"kind": "gaussian", "seed": seed}, m)
        assert incoherent({"kind": "bernoulli", "seed": seed, "values": "binary"}, m)
    structured = [
        {"kind": "hadamard"},
        {"kind": "hadamard", "order": "random", "seed": 0},
        {"kind": "mask", "seed": 0},
    ]
    matrices = [operator_of(sensing, shape, 98).matrix() for sensing in structured]
    matrices.append(operator_of({"kind": "downsample", "factor": 4}, shape).matrix())
    matrices.append(random.standard_normal((98, 28, 28)).cumsum(2).reshape(98, -1))  # smooth speckle
    matrices.append(random.standard_normal((98, 784)) * (np.arange(784) < 500))  # part of the field
    for matrix in matrices:
        # Mixing the rows makes the entries look random, but measures the same things.
        assert not incoherent(random.standard_normal((len(matrix), len(matrix))) @ matrix)


def misfit(rank, latent=3):
    network, random = Linear(latent), torch.Generator().manual_seed(0)
    basis = DenseBasis(torch.linalg.qr(torch.randn(16, rank, generator=random))[0].T)
    data = Data(*torch.rand(3, 1, rank, generator=random).expand(-1, rank, -1)).widened(rank + 2)
    energy = Misfit(differentiable(network, CPU), Grouped([(basis, rank)], rank + 2), data)
    return energy, basis.rows @ network.weight, torch.randn(1, latent, generator=random).expand(rank, -1)


def test_minibatch_gradients_average_to_the_full_one():
    energy, _, position = misfit(7)
    every_offset = torch.special.ndtri((torch.arange(7.0)[:, None] + 0.5) / 7)
    grads = energy.on_minibatch(torch.full((7, 1), 7.0), torch.full((7, 1), 2.0), every_offset)(position).grad
    assert grads.std(0).min() > 1e-3
    torch.testing.assert_close(grads.mean(0), energy(position).grad[0])


@pytest.mark.parametrize(("rank", "latent"), [(7, 3), (4, 9)])
def test_the_gauss_newton_matrix_of_a_linear_generator_is_its_hessian(rank, latent):
    energy, jacobian, position = misfit(rank, latent)
    wanted = 2 * jacobian.T @ (energy.data.weight[0, :rank, None] * jacobian)
    torch.testing.assert_close(energy.gauss_newton(position)[0], wanted, atol=1e-5, rtol=1e-4)


def observed_of(factored, y, pixel_range, noise_std):
    request = Request.model_construct(
        measurements=y, pixel_range=(pixel_range.low, pixel_range.high), noise_std=noise_std
    )
    return observe(factored, request, CPU)
