"""The classic cases of gradient-based MCMC, each against a known answer."""

import math

import pytest
import torch
from scipy.linalg import solve_discrete_lyapunov

from genrecon.samplers.autograd import AutogradEnergy
from genrecon.samplers.catalogue import SAMPLERS
from genrecon.samplers.cs_sgld import CsSgld
from genrecon.samplers.gd import Gd
from genrecon.samplers.hmc import Hmc
from genrecon.samplers.parts.core import Point
from genrecon.samplers.rmhmc import Rmhmc
from genrecon.samplers.run import sample
from tests.samplers.targets import LIMIT, gaussian_error, normal, standard_errors


@pytest.mark.slow
def test_minibatch_sgld_approaches_the_linear_gaussian_posterior():
    count, batch, sigma, chains = 500, 50, 0.1, 128
    rows = 0.5 + 0.1 * normal(count, 2, seed=1)
    data = rows @ normal(2, seed=2) + sigma * normal(count, seed=3)
    precision = rows.T @ rows / sigma**2 + torch.eye(2)
    mean, covariance = torch.linalg.solve(precision, rows.T @ data / sigma**2), precision.inverse()
    random = torch.Generator().manual_seed(0)

    def energy(position):
        picked = torch.randint(count, (chains, batch), generator=random)
        seen = rows.index_select(0, picked.flatten()).view(chains, batch, 2)
        residual = ((seen @ position[:, :, None])[:, :, 0] - data.take(picked)) / sigma
        scale = count / batch
        grad = scale / sigma * (residual[:, None] @ seen)[:, 0]
        return Point(position, scale * residual.square().sum(1, keepdim=True) / 2, grad)

    # At a constant step size the minibatches heat the chain, by a covariance that solves a Lyapunov equation.
    eta, start = 1.25e-5, torch.tensor([2.0, 4.0]).double().expand(chains, 2)
    terms = rows * (rows @ mean - data)[:, None] * count / sigma**2
    kicks = 2 * eta * torch.eye(2) + eta**2 * terms.T.cov(correction=0) / batch
    heated = torch.tensor(solve_discrete_lyapunov((torch.eye(2) - eta * precision).numpy(), kicks.numpy()))
    warm = sample(
        CsSgld(), energy, start, prior_weight=1.0, step_size=eta, steps=1600, burn_in=1300
    ).positions
    assert gaussian_error(warm, mean, heated) < LIMIT
    assert gaussian_error(warm, mean, covariance) > 2 * LIMIT

    decaying = {"step_size": eta, "decay": 1.0, "decay_steps": 10, "steps": 600}
    cooled = sample(CsSgld(), energy, warm[:, -1], prior_weight=1.0, **decaying).positions
    assert gaussian_error(cooled, mean, covariance) < LIMIT
    assert gaussian_error(cooled, mean, heated) > 2 * LIMIT


def unbend(z):
    """The banana's coordinates, mapped to independent standard normals."""
    return torch.stack([z[..., 0], 2 * (z[..., 1] - (z[..., 0].square() - 1) / 2)], dim=-1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("rwmh", 600), ("hmc", 80)])
def test_the_banana(name, steps):
    energy = AutogradEnergy(lambda z: unbend(z).square().sum(1) / 2)
    run = sample(SAMPLERS[name](), energy, normal(128, 2), steps=steps)
    assert gaussian_error(unbend(run.positions), torch.zeros(2), torch.eye(2).double()) < LIMIT


class Funnel:
    """v ~ N(0, 9), and 15 numbers x ~ N(0, exp(−v)). The derivatives are by hand, which is faster."""

    def __call__(self, w):
        v, x = w[:, :1], w[:, 1:]
        squeeze = x.square().sum(1, keepdim=True) * v.exp() / 2
        return Point(
            w, v.square() / 18 + squeeze - 7.5 * v, torch.cat([v / 9 + squeeze - 7.5, x * v.exp()], 1)
        )

    def _squeeze_hessian(self, w):
        hessian = torch.eye(16).double().repeat(len(w), 1, 1)
        hessian[:, 0] = hessian[:, :, 0] = w
        hessian[:, 0, 0] = w[:, 1:].square().sum(1) / 2
        return hessian * w[:, :1, None].exp()

    def hessian(self, w):
        hessian = self._squeeze_hessian(w)
        hessian[:, 0, 0] += 1 / 9
        return hessian

    def hessian_slopes(self, w):
        slopes = w.new_zeros(len(w), 16, 16, 16)
        slopes[:, 0] = slopes[:, :, 0] = slopes[:, :, :, 0] = self._squeeze_hessian(w)
        return slopes


def test_autograd_gives_the_funnels_derivatives():
    def funnel(w):
        return w[:, 0].square() / 18 + (w[:, 1:].square().sum(1) * w[:, 0].exp() - 15 * w[:, 0]) / 2

    for method in ("__call__", "hessian", "hessian_slopes"):
        found, expected = (
            getattr(each, method)(normal(3, 16)) for each in (AutogradEnergy(funnel), Funnel())
        )
        torch.testing.assert_close(found, expected)


@pytest.mark.slow
def test_rmhmc_reaches_the_neck_of_neals_funnel_and_hmc_does_not():
    start, neck = torch.ones(32, 16).double(), 5.0
    start[:, 0] = 0
    # HMC gets 25 times as many gradients.
    rmhmc = sample(Rmhmc(20), Funnel(), start, steps=8, burn_in=3, step_size=0.35).positions[..., 0]
    hmc = sample(Hmc(25), Funnel(), start, steps=160, burn_in=3, step_size=0.2).positions[..., 0]
    assert hmc.max() < neck
    assert rmhmc.max() > neck + 1
    assert standard_errors((rmhmc > neck).double(), math.erfc(neck / 3 / 2**0.5) / 2) < LIMIT


@pytest.mark.slow
def test_annealing_finds_the_heavier_mode_and_gd_does_not():
    modes = torch.tensor([[0.0, 0.0], [4.0, 4.0]]).double()
    precisions = torch.tensor([[[2.0, 1.0], [1.0, 2.0]], [[2.0, -1.0], [-1.0, 2.0]]]).double().inverse()

    def mixture(z):
        offsets = z - modes[:, None]
        logs = torch.tensor([[0.0], [math.log(2)]]) - (offsets @ precisions * offsets).sum(2) / 2
        return -logs.logsumexp(0)

    def ends_at(mode, sampler, **settings):
        start = torch.tensor([0.0, 2.0]).double().expand(800, 2)
        run = sample(sampler, AutogradEnergy(mixture), start, **settings)
        return ((run.positions[:, -1:] - modes[mode]).norm(dim=2) < 1).double()

    assert ends_at(0, Gd(), steps=100, step_size=0.3).all()
    cooling = {"beta": 50.0, "schedule": "polynomial", "anneal_power": 4.0, "anneal_start": 0.02}
    for heavier in (
        ends_at(1, CsSgld(), steps=1500, anneal_steps=1500, step_size=0.6, **cooling),
        ends_at(1, SAMPLERS["santa"](), steps=600, **cooling),
    ):
        # Sampling with no annealing would leave it two thirds of the chains.
        assert heavier.mean() > 2 / 3 and standard_errors(heavier, 2 / 3) > LIMIT


def test_hmc_on_a_small_networks_weights():
    hidden, noise = 50, 0.1
    inputs = torch.linspace(-3.14, 3.14, 6).double()
    targets = inputs.sin() + noise * normal(6, seed=1)

    def network(weights, x):
        first, bias, second = weights[..., None, :-1].split(hidden, dim=-1)
        return ((x[:, None] * first + bias).relu() * second).sum(-1) + weights[..., -1:]

    energy = AutogradEnergy(lambda w: ((network(w, inputs) - targets) / noise).square().sum(1) / 2)
    run = sample(
        Hmc(20), energy, 0.3 * normal(16, 3 * hidden + 1), steps=50, step_size=0.005, prior_weight=1.0
    )
    assert run.acceptance.mean() > 0.5
    # The prior is so much wider than the noise that the fit at each point is the noise's own Gaussian.
    fit = (network(run.positions, inputs) - targets) / noise
    assert standard_errors(fit.square().mean(2), 1.0) < LIMIT
    between = torch.linspace(-3, 3, 30).double()
    assert (network(run.positions, between).mean((0, 1)) - between.sin()).square().mean() < 0.09
    beyond, at_data = (network(run.positions, x).std((0, 1)) for x in (torch.tensor([-5.0, 5.0]), inputs))
    assert beyond.min() > 2 * at_data.max()


def test_gd_approaches_the_gradient_flow_at_first_order():
    precision = torch.tensor([[1.0, 0.81], [0.81, 1.0]]).double().inverse()
    energy, start = (
        AutogradEnergy(lambda z: (z @ precision * z).sum(1) / 2),
        torch.tensor([[0.0, 5.0]]).double(),
    )

    def gap(steps):
        times = torch.arange(1, steps + 1).double() / steps
        flow = torch.linalg.matrix_exp(-times[:, None, None] * precision) @ start[0]
        path = sample(Gd(), energy, start, steps=steps, burn_in=0, step_size=1 / steps).positions[0]
        return float((path - flow).norm(dim=1).max())

    gaps = [gap(steps) for steps in (50, 100, 200)]
    assert [gaps[0] / gaps[1], gaps[1] / gaps[2]] == pytest.approx([2, 2], rel=0.05)
    assert gaps[2] < 0.02
