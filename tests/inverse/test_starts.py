import pytest
import torch
from scipy import stats

from genrecon.inverse.starts import gaussian_in_ball


@pytest.mark.parametrize(("dimension", "radius"), [(5, 1.0), (100, 4.0), (256, 0.01)])
def test_starts_follow_the_truncated_gaussian(dimension, radius):
    normal = torch.randn(2000, dimension, generator=torch.Generator().manual_seed(0))
    lengths = gaussian_in_ball(normal, 0.5, radius).norm(dim=1).double().numpy()
    chi = stats.chi(dimension, scale=0.5)
    shares = chi.cdf(lengths) / chi.cdf(radius) if chi.cdf(radius) else (lengths / radius) ** dimension
    assert lengths.max() <= radius
    assert stats.kstest(shares, "uniform").pvalue > 0.01
