import numpy as np
import pytest
from scipy.signal import lfilter

from genrecon.diagnostics.convergence import ess, r_hat


@pytest.mark.slow
@pytest.mark.parametrize("chains", [1, 2, 5])
@pytest.mark.parametrize("length", [4, 5, 7, 8, 13, 120, 501])
def test_equal_to_arviz(chains, length):
    import arviz

    noise = np.random.default_rng(length).standard_normal((4, chains, length))
    smooth = np.stack([lfilter([1], [1, -memory], noise) for memory in (-0.8, 0, 0.6, 0.99)])
    apart = smooth + np.arange(chains)[:, None]
    wider = smooth * (1 + 3 * np.arange(chains)[:, None])
    rejecting = smooth[..., np.arange(length) // 3 * 3]
    draws = np.stack([smooth, apart, wider, rejecting])

    flat = draws.reshape(-1, chains, length)
    assert ess(draws).shape == r_hat(draws).shape == draws.shape[:-2]
    np.testing.assert_allclose(ess(draws).ravel(), [arviz.ess(x, method="bulk") for x in flat], rtol=1e-9)
    if chains > 1:
        # Where every half chain is constant ArviZ divides by zero; that is undefined here.
        with np.errstate(divide="ignore"):
            expected = np.array([arviz.rhat(x) for x in flat])
        expected[np.isinf(expected)] = np.nan
        np.testing.assert_allclose(r_hat(draws).ravel(), expected, rtol=1e-9)


def test_a_chain_that_never_moved_has_no_effective_draws():
    draws = np.random.default_rng(0).standard_normal((3, 4, 500))
    draws[0] = 1.0
    draws[1, 2] = 0.0
    assert np.isnan(ess(draws)).tolist() == [True, True, False]
    assert np.isnan(r_hat(draws)[0])
    assert r_hat(draws)[1] > 1.1


@pytest.mark.parametrize("shape", [(4, 3), (4, 0), (0, 50)])
def test_too_little_is_undefined(shape):
    draws = np.random.default_rng(0).standard_normal(shape)
    assert np.isnan(ess(draws)) and np.isnan(r_hat(draws))


def test_one_chain_has_no_r_hat():
    assert np.isnan(r_hat(np.random.default_rng(0).standard_normal((1, 50))))


def test_a_nan_spoils_only_its_own_quantity():
    draws = np.random.default_rng(0).standard_normal((2, 4, 50))
    draws[0, 1, 7] = np.nan
    for statistic in (ess, r_hat):
        np.testing.assert_array_equal(statistic(draws), [np.nan, statistic(draws[1])])
