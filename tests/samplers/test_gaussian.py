"""Every sampler on one correlated Gaussian, with controls that show the harness can fail."""

import pytest
import torch

from genrecon.samplers.catalogue import SAMPLERS
from genrecon.samplers.mala import Mala
from genrecon.samplers.parts.core import Point
from genrecon.samplers.parts.metric import Given
from genrecon.samplers.recipe import CompleteRecipe
from genrecon.samplers.rmhmc import Rmhmc
from genrecon.samplers.run import sample
from genrecon.samplers.sgrhmc import Sgrhmc
from tests.samplers.targets import LIMIT, Linear, Warped, gaussian_error, normal, standard_errors

CHAINS = 256
TARGET = Linear()
OPTIMISERS = [name for name, sampler in SAMPLERS.items() if sampler.optimiser]
STEPS = {"hmc": 100, "rmhmc": 60, "rwmh": 600}


def draw(sampler, energy=TARGET, steps=400, chains=CHAINS, **settings):
    return sample(sampler, energy, normal(chains, 3), steps=steps, **TARGET.settings, **settings)


def error(run, covariance=TARGET.covariance):
    return gaussian_error(run.positions, TARGET.mean, covariance)


def known_covariance(name, state):
    """Overdamped chains have the bias of their frozen step and preconditioner; the others have none."""
    if name == "cs-sgld":
        return TARGET.langevin_covariance(state.step_size)
    if name in ("psgld", "quasi-newton"):
        preconditioner = state.rmsprop.preconditioner if name == "psgld" else state.lbfgs
        columns = [
            preconditioner.push(preconditioner.pull(unit.expand(CHAINS, 3))) for unit in torch.eye(3).double()
        ]
        return TARGET.langevin_covariance(state.step_size, torch.stack(columns, 2))
    return TARGET.covariance


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SAMPLERS if name not in OPTIMISERS])
def test_self_tuned_sampler_has_the_known_moments(name):
    run = draw(SAMPLERS[name](), steps=STEPS.get(name, 400), schedule="geometric")
    assert error(run, known_covariance(name, run.state)) < LIMIT
    assert error(run, 1.3 * known_covariance(name, run.state)) > 2 * LIMIT


@pytest.mark.parametrize("name", OPTIMISERS)
def test_self_tuned_optimiser_finds_the_mode(name):
    run = draw(SAMPLERS[name](), steps=600, chains=32, schedule="geometric")
    assert (run.positions - TARGET.mean).abs().max() < 0.01


def test_santa_samples_the_target_while_it_explores():
    assert error(draw(SAMPLERS["santa"](), burn_in=200, options={"exploration": 400})) < LIMIT


def test_the_bias_of_cs_sgld_is_seen():
    run = draw(SAMPLERS["cs-sgld"](), step_size=0.2)
    assert error(run, TARGET.langevin_covariance(run.state.step_size)) < LIMIT
    assert error(run) > 2 * LIMIT


def test_mala_needs_its_correction():
    class Uncorrected(Mala):
        def correction(self, forward, backward):
            return torch.zeros_like(forward[:, :1])

    assert error(draw(Mala(), step_size=0.2)) < LIMIT
    assert error(draw(Uncorrected(), step_size=0.2)) > 2 * LIMIT


def tilted(position):
    return TARGET.hessian * (position[0] - TARGET.mean[0]).tanh().exp() + torch.outer(position, position)


@pytest.mark.slow
def test_sgrhmc_needs_gamma():
    class WithoutGamma(Sgrhmc):
        def correction(self, local, whiten):
            return torch.zeros_like(whiten[:, 0])

    settings = {"step_size": 0.3, "steps": 250, "burn_in": 70, "options": {"friction": 0.7}}
    assert error(draw(Sgrhmc(Given(tilted)), **settings)) < LIMIT
    assert error(draw(WithoutGamma(Given(tilted)), **settings)) > 2 * LIMIT


@pytest.mark.slow
def test_rmhmc_is_exact_on_a_changing_metric():
    run = draw(Rmhmc(leapfrog_steps=2), Warped(), steps=70, burn_in=30)
    assert run.state.memory[1].std(1).mean() > 0.2
    assert error(run) < LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(("sign", "right"), [(1, True), (-1, False)])
def test_the_recipe_adds_gamma(sign, right):
    class Signed(CompleteRecipe):
        def correction(self, joint):
            return sign * super().correction(joint)

    turn = torch.tensor([[0.0, 0.5, 0.0], [-0.5, 0.0, 0.0], [0.0, 0.0, 0.0]]).double()
    recipe = Signed(lambda z: torch.diag(1 + 0.8 * (z - TARGET.mean).tanh()), lambda z: turn * z[0].sin())
    found = error(draw(recipe, steps=400, burn_in=200, step_size=0.01, chains=128))
    assert found < LIMIT if right else found > 2 * LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mala", "rwmh", "hmc", "rmhmc"])
def test_exact_sampler_targets_the_gaussian_cut_by_the_ball(name):
    free = TARGET.mean + normal(400_000, 3, seed=1) @ torch.linalg.cholesky(TARGET.covariance).T
    inside = free[free.norm(dim=1) <= 0.9]
    start = torch.zeros(128, 3).double()
    run = sample(SAMPLERS[name](), TARGET, start, steps=STEPS.get(name, 400), radius=0.9, **TARGET.settings)
    assert standard_errors(run.positions, inside.mean(0)) < LIMIT
    assert standard_errors(run.positions.square(), inside.square().mean(0)) < LIMIT
    assert standard_errors(run.positions.square(), free.square().mean(0)) > 2 * LIMIT


def test_the_thermostat_absorbs_gradient_noise_that_heats_sghmc():
    random = torch.Generator().manual_seed(1)

    def noisy(position):
        point = TARGET(position)
        return point._replace(grad=point.grad + 2 * torch.empty_like(position).normal_(generator=random))

    settings = {"step_size": 0.15, "steps": 600}
    assert error(draw(SAMPLERS["sgnht"](), noisy, **settings)) < LIMIT
    assert error(draw(SAMPLERS["sghmc"](), noisy, **settings)) > 2 * LIMIT


def test_gradient_noise_does_not_stall_gd():
    random, start = torch.Generator().manual_seed(1), 3 * normal(16, 32).sign()

    def noisy(position):
        grad = position - 1 + 3 * torch.empty_like(position).normal_(generator=random)
        return Point(position, (position - 1).square().sum(1, keepdim=True) / 2, grad)

    run = sample(SAMPLERS["gd"](), noisy, start, steps=600)
    assert run.state.step_size.min() > 1e-4
    assert (run.positions - 1).square().mean() < 0.5 * (start - 1).square().mean()
