"""With a Gaussian prior's exact denoiser the posterior is known, and the shipped constants must find it."""

import numpy as np
import pytest
import torch

from genrecon.inverse.dct import cosines
from genrecon.operators import array_id, build
from genrecon.schema.effort import EFFORTS
from genrecon.solvers.likelihood import Variance
from genrecon.solvers.recover import Readings, Settings, recover
from genrecon.solvers.spectrum import WHITE, filtered, power, responses, white_draws
from genrecon.solvers.splitting import Problem
from genrecon.solvers.steps import run
from genrecon.solvers.wiener import wiener
from tests.parts import CPU, spec_of

SIDE, N, CHAINS = 16, 256, 200
KERNEL = np.outer([1, 2, 1], [1, 2, 1]) / 16
MASK = np.random.RandomState(0).rand(SIDE, SIDE) < 0.3
MASK[0, 0] = True
CASES = {
    "blocks": ({"kind": "gaussian", "seed": 0, "block": 8}, 96),
    "hadamard": ({"kind": "hadamard"}, 64),
    "mask": ({"kind": "mask", "seed": 0}, 100),
    "blur": ({"kind": "convolution", "kernel": array_id(KERNEL)}, None, KERNEL),
    "fourier": ({"kind": "fourier", "mask": array_id(MASK), "image": "real"}, None, MASK),
    "radon": ({"kind": "radon", "angles": [0, 30, 60, 90, 120, 150], "bins": 24}, None),
}
BASIS = torch.kron(cosines(SIDE), cosines(SIDE))
POWER = 0.15 / (1 + (torch.arange(SIDE)[:, None] ** 2 + torch.arange(SIDE) ** 2).flatten() / 4)


def denoiser(noisy, sigma):
    gain = POWER / (POWER + sigma[:, None] ** 2)
    return ((noisy.flatten(1) @ BASIS.T * gain) @ BASIS).view_as(noisy)


@pytest.mark.parametrize("noise", [0.003, 0.05])
@pytest.mark.parametrize("name", CASES)
def test_the_image_and_the_draws_match_the_posterior(name, noise):
    sensing, m, *arrays = CASES[name]
    operator, random = (
        build(spec_of(sensing), (1, SIDE, SIDE), m, *arrays).to(CPU),
        torch.Generator().manual_seed(0),
    )
    matrix, prior = operator.forward(torch.eye(N)).T.double(), (BASIS.T * POWER @ BASIS).double()
    truth = (torch.randn(N, generator=random) * POWER.sqrt() @ BASIS).double()
    y = matrix @ truth + noise * torch.randn(len(matrix), generator=random)
    gain = torch.linalg.solve(matrix @ prior @ matrix.T + noise**2 * torch.eye(len(y)), matrix @ prior).T
    mean, variance = gain @ y, (prior - gain @ matrix @ prior).diagonal().mean()

    one = torch.ones(1, 1)
    readings = Readings(y[None], Variance(0 * one, one, noise**2 * one))
    settings = Settings(EFFORTS["normal"], CHAINS, 12, (-1.0, 1.0), fills_range=True, rows=CHAINS)
    found = run(recover(operator, run(responses(operator, CPU)), readings, settings, random), denoiser)
    assert (found.image[0] - mean).square().mean() < 0.02 * variance
    # The mean of the draws has a Monte Carlo error of variance / CHAINS.
    assert (found.draws[0].mean(0) - mean).square().mean() < 0.03 * variance
    assert found.draws[0].var(0).mean().item() == pytest.approx(variance, rel=0.25)
    assert found.std.square().mean().item() == pytest.approx(variance, rel=0.25)


@pytest.mark.parametrize("values", ["signs", "binary"])
def test_six_iterations_nearly_finish_the_wiener_estimate(values):
    shape, one = (1, 128, 128), torch.ones(1, 1)
    operator = build(
        spec_of({"kind": "bernoulli", "seed": 0, "block": 32, "values": values}), shape, 1632
    ).to(CPU)
    white = white_draws(shape, torch.Generator().manual_seed(0), CPU)
    truth = filtered(white, power(shape, 2.4, CPU).sqrt()).flatten(1)
    problem, known = Problem(operator, operator.forward(truth), 0 * one), run(responses(operator, CPU))
    brief, full = (
        (run(wiener(problem, known, WHITE * one, count)).image - truth).square().mean() for count in (6, 60)
    )
    assert brief < 1.25 * full
