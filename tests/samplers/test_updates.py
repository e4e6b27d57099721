"""Single updates against independent transcriptions of their sources."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from scipy.stats import norm as gaussian

from genrecon.samplers.adam import Adam
from genrecon.samplers.autograd import AutogradEnergy
from genrecon.samplers.cs_sgld import CsSgld
from genrecon.samplers.mala import Mala
from genrecon.samplers.parts.metric import GaussNewton, Given, SoftAbs, inverse_root
from genrecon.samplers.parts.plan import make_plan, schedule
from genrecon.samplers.quasi_newton import Lbfgs
from genrecon.samplers.recipe import CompleteRecipe
from genrecon.samplers.run import sample
from genrecon.samplers.sgrhmc import Sgrhmc
from tests.samplers.targets import Warped, normal

D = 4
WEIGHTS, A, Y = normal(9, D, seed=1).numpy(), normal(6, 9, seed=2).numpy() / 6**0.5, normal(6, seed=3).numpy()
ENERGY = AutogradEnergy(
    lambda z: (torch.tensor(Y) - (z @ torch.tensor(WEIGHTS).T).tanh() @ torch.tensor(A).T).square().sum(1)
)
START = normal(200, D, seed=4)


def loss(z):
    return np.square(Y - np.tanh(z @ WEIGHTS.T) @ A.T).sum(-1)


def loss_grad(z):
    image = np.tanh(z @ WEIGHTS.T)
    return -2 * ((Y - image @ A.T) @ A * (1 - image**2)) @ WEIGHTS


def controls_at(step, like=START, **settings):
    return schedule(make_plan(like, **settings), torch.full_like(like[:, :1], step), 1)[0]


def one_step(sampler, noise, step=0, **settings):
    controls = controls_at(step, **settings)
    state = sampler.init(ENERGY, ENERGY(START), controls, normal(*noise.shape, seed=5))
    state, moved = sampler.step(ENERGY, state, controls, noise)
    np.testing.assert_allclose(state.point.energy[:, 0], loss(state.point.position.numpy()), rtol=1e-12)
    return state.point.position.numpy(), moved[:, 0].numpy()


def update(noise, eta, beta, prior_weight=0.0):
    z = START.numpy()
    return z - eta * (loss_grad(z) + prior_weight * z / beta) + np.sqrt(2 * eta / beta) * noise.numpy()


@pytest.mark.parametrize("prior_weight", [0.0, 1.0])
def test_cs_sgld_is_update_3_2(prior_weight):
    noise = normal(200, D)
    found, moved = one_step(CsSgld(), noise, step_size=0.02, beta=3.0, prior_weight=prior_weight)
    np.testing.assert_allclose(found, update(noise, 0.02, 3.0, prior_weight), atol=1e-13)
    assert moved.all()


@pytest.mark.parametrize(
    ("step", "step_size", "plain"), [(20, 0.02, True), (20, None, False), (100, None, True)]
)
def test_cs_sgld_carries_a_move_on_only_in_a_self_tuned_burn_in(step, step_size, plain):
    noise, controls = normal(200, D), controls_at(step, burn_in=100, step_size=step_size)
    state = CsSgld().init(ENERGY, ENERGY(START), controls, noise)
    state, _ = CsSgld().step(ENERGY, state._replace(move=normal(200, D, seed=6)), controls, noise)
    gap = np.abs(state.point.position.numpy() - update(noise, state.step_size.numpy(), 1.0)).max(1)
    assert (np.median(gap) < 1e-13) == plain


def test_the_step_size_decays():
    noise = normal(200, D)
    found, _ = one_step(CsSgld(), noise, step=30, step_size=0.02, decay=0.55, decay_steps=10)
    np.testing.assert_allclose(found, update(noise, 0.02 * 4**-0.55, 1.0), atol=1e-13)


@pytest.mark.parametrize(
    ("radius", "max_step", "r"),
    [(2.0, np.inf, np.inf), (np.inf, 0.3, 0.3), (np.inf, None, (10 * 0.05 * D / 8) ** 0.5)],
)
def test_cs_sgld_stays_where_algorithm_1_rejects(radius, max_step, r):
    noise = normal(200, D)
    found, moved = one_step(
        CsSgld(), noise, step_size=0.05, beta=8.0, radius=radius, options={"max_step": max_step}
    )
    proposal = update(noise, 0.05, 8.0)
    allowed = (np.linalg.norm(proposal, axis=1) <= radius) & (
        np.linalg.norm(proposal - START.numpy(), axis=1) <= r
    )
    assert 0 < allowed.sum() < len(allowed)
    np.testing.assert_array_equal(moved, allowed)
    np.testing.assert_allclose(found, np.where(allowed[:, None], proposal, START), atol=1e-13)


@pytest.mark.parametrize(("max_step", "r"), [(np.inf, np.inf), (0.5, 0.5), (None, (10 * 0.1 * D / 3) ** 0.5)])
def test_mala_accepts_as_section_4_1_says(max_step, r):
    noise, eta, beta = normal(200, D + 1), 0.1, 3.0
    found, moved = one_step(Mala(), noise, step_size=eta, beta=beta, options={"max_step": max_step})
    u, w = START.numpy(), update(noise[:, 1:], eta, beta)
    density = multivariate_normal(np.zeros(D), 2 * eta / beta).logpdf
    ratio = (
        density(u - w + eta * loss_grad(w)) - density(w - u + eta * loss_grad(u)) - beta * (loss(w) - loss(u))
    )
    accepted = (gaussian.logcdf(noise[:, 0]) < ratio) & (np.linalg.norm(w - u, axis=1) <= r)
    assert 0 < accepted.sum() < len(accepted)
    np.testing.assert_array_equal(moved, accepted)
    np.testing.assert_allclose(found, np.where(accepted[:, None], w, u), atol=1e-13)


def test_adam_is_torchs():
    position = START.clone().requires_grad_()
    reference = torch.optim.Adam([position], lr=0.05, betas=(0.8, 0.99))
    for _ in range(20):
        position.grad = ENERGY(position).grad
        reference.step()
    run = sample(Adam(), ENERGY, START, steps=20, step_size=0.05, options={"beta1": 0.8, "beta2": 0.99})
    torch.testing.assert_close(run.positions[:, 0], position.detach())


def test_the_recipe_gives_sghmc_from_its_d_and_q():
    eye, eta, friction = torch.eye(D).double(), 0.01, 2.0
    diffusion = torch.block_diag(0 * eye, friction * eye)
    curl = torch.kron(torch.tensor([[0.0, -1.0], [1.0, 0.0]]).double(), eye)
    recipe = CompleteRecipe(
        lambda x: diffusion, lambda x: curl, momenta=D, gradient_noise=lambda x: 50 * diffusion
    )
    controls, noise = controls_at(0, step_size=eta), normal(200, 2 * D)
    before = recipe.init(ENERGY, ENERGY(START), controls, noise)
    quiet, noisy = (recipe.step(ENERGY, before, controls, scale * noise)[0] for scale in (0, 1))
    torch.testing.assert_close(noisy.point.position, START + eta * before.momentum)
    torch.testing.assert_close(
        quiet.momentum, (1 - eta * friction) * before.momentum - eta * before.point.grad
    )
    added = (noisy.momentum - quiet.momentum).norm(dim=1)
    torch.testing.assert_close(added, (eta * (2 - eta * 50) * friction) ** 0.5 * noise[:, D:].norm(dim=1))


@pytest.mark.parametrize("pairs", [1, 3, 7])
def test_the_quasi_newton_frame_is_a_factor_of_the_bfgs_inverse(pairs):
    root, eye = normal(D, D, seed=6), torch.eye(D).double()
    moves = normal(pairs, D, seed=7)
    changes = moves @ (root @ root.T + eye) + 0.1 * normal(pairs, D, seed=8)
    none = torch.zeros(D, 5, D).double()
    preconditioner = Lbfgs(none, none, none, none[:, :, 0], torch.ones(D, 1).double())
    for move, change in zip(moves, changes, strict=True):
        preconditioner = preconditioner.remember(move.expand(D, D), change.expand(D, D))

    inverse = preconditioner.scale[0] ** 2 * eye
    for s, y in zip(moves[-5:], changes[-5:], strict=True):
        turn = eye - torch.outer(s, y) / (s @ y)
        inverse = turn @ inverse @ turn.T + torch.outer(s, s) / (s @ y)
    factor = preconditioner.pull(eye)
    torch.testing.assert_close(factor @ factor.T, inverse)
    torch.testing.assert_close(preconditioner.push(factor), inverse)


def field_of(kind, position):
    controls = controls_at(0, position, beta=2.0, prior_weight=0.5)
    if kind == "softabs":
        return SoftAbs().field(AutogradEnergy(lambda z: ENERGY.function(z[:, [0, 1, 2, 2]])), (), controls)
    if kind == "softabs, equal eigenvalues":
        return SoftAbs().field(AutogradEnergy(lambda z: z.square().sum(1).square() / 10), (), controls)
    if kind == "given":
        return Given(lambda z: torch.diag(z.exp()) + torch.outer(z, z))
    anchors = normal(15, 3, seed=9)
    memory = anchors.view(5, 3, 3), Warped().gauss_newton(anchors).view(5, 3, 3, 3)
    return GaussNewton().field(Warped(), memory, controls)


@pytest.mark.parametrize("kind", ["softabs", "softabs, equal eigenvalues", "given", "gauss-newton"])
def test_a_metrics_derivative_and_gamma_match_finite_differences(kind):
    position = normal(5, 3)
    field, nudges = field_of(kind, position), 1e-5 * torch.eye(3).double()

    def slopes(function):
        return (
            torch.stack([function(position + nudge) - function(position - nudge) for nudge in nudges], 1)
            / 2e-5
        )

    local = field.local(position)
    torch.testing.assert_close(local.matrix, field.matrix(position))
    found = torch.einsum("caij,cak->ckij", local.basis, local.slopes)
    torch.testing.assert_close(found, slopes(field.matrix), atol=1e-6, rtol=1e-5)
    divergence = torch.einsum("ckik->ci", slopes(lambda z: inverse_root(field.matrix(z))))
    assert divergence.abs().max() > 0.01
    torch.testing.assert_close(
        Sgrhmc().correction(local, inverse_root(local.matrix)), divergence, atol=1e-6, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("kind", "shares"),
    [("constant", [1, 1, 1, 1]), ("geometric", [0.04, 0.2, 1, 1]), ("polynomial", [0.04, 0.16, 1, 1])],
)
def test_annealing_schedules(kind, shares):
    settings = {"beta": 5.0, "schedule": kind, "anneal_start": 0.04, "anneal_steps": 10, "anneal_power": 3.0}
    found = [controls_at(step, **settings).beta[0, 0] / 5 for step in (0, 5, 10, 99)]
    np.testing.assert_allclose(found, shares)
