import pytest
import torch

from genrecon.inverse import deviation
from genrecon.inverse.basis import DenseBasis
from genrecon.inverse.dct import transform
from genrecon.inverse.pooled import Pooled
from genrecon.inverse.prior import Prior
from genrecon.solvers import residual
from genrecon.solvers.steps import run
from tests.parts import CPU, Linear, Models

SHAPE, N, RANK, IMAGES = (3, 12, 12), 432, 150, 12


@pytest.mark.parametrize(("noise", "declared"), [(0.0, True), (0.02, True), (0.02, False)])
def test_it_is_the_gaussian_posterior_when_the_deviation_is_gaussian(noise, declared, monkeypatch):
    monkeypatch.setattr(residual, "SPARSE_TAILS", 1.0)
    torch.manual_seed(0)
    prior = Prior(Models(flat=Linear(shape=SHAPE)).load("flat"), CPU, torch.float32)
    usual, rows = 0.02 + 0.08 * torch.rand(1, N), torch.linalg.qr(torch.randn(N, RANK))[0].T
    truth = deviation.draw(prior.statistics, usual, torch.randn(1, IMAGES, N), SHAPE)[0]
    target = truth @ rows.T + noise**0.5 * torch.randn(IMAGES, RANK)
    ones, zeros = torch.ones(IMAGES, RANK), torch.zeros(IMAGES, N)
    given = torch.full((IMAGES, 1), noise if declared else torch.nan)
    evidence = Pooled(
        [DenseBasis(rows)] * IMAGES, range(0, 120, 10), target, 0 * ones, ones, ones, given, zeros, zeros
    )
    found = run(residual.residual_step(prior, evidence, usual.expand(IMAGES, -1)))

    root = (transform(torch.eye(N), SHAPE) * prior.statistics["spectrum"].sqrt() * usual.sqrt().T).double()
    covariance, rows = root @ root.T, rows.double()
    gain = torch.linalg.solve(rows @ covariance @ rows.T + noise * torch.eye(RANK), rows @ covariance)
    variance = (covariance - covariance @ rows.T @ gain).diagonal().mean()
    assert (found.image - target.double() @ gain).square().mean() < 0.03 * variance
    assert found.variance.mean().item() == pytest.approx(float(variance), rel=0.2)
    assert found.noise.mean().item() == pytest.approx(noise, rel=0.2)
