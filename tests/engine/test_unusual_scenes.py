"""Stars, fringes, stains, highlights and few photons, which must need no setting."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from genrecon.operators import array_id
from tests.engine.test_any_size import CASES, GREY, codes, noisy, photograph, solved
from tests.parts import psnr

DOWN, ACROSS = np.mgrid[:64, :64][:, None, None] - 31.5
FRINGES = np.exp(-(DOWN**2 + ACROSS**2) / 512) * (1 + np.cos(0.9 * DOWN + 0.5 * ACROSS)) / 2
HALVED = {"kind": "downsample", "factor": 2}
BRIEF = {"sampler": {"steps": 1, "chains": 1}}


def stars(count, width):
    random, points = np.random.default_rng(0), np.zeros((64, 64))
    points[*random.integers(3, 61, (2, count))] = random.random(count) ** (4 * (count > 5))
    blurred = gaussian_filter(points, width)
    return blurred[None, None] / blurred.max()


@pytest.mark.parametrize(
    ("truth", "sensing", "m"),
    [(stars(40, 0.8), {"kind": "hadamard"}, 512), (FRINGES, HALVED, None)],
    ids=["stars", "fringes"],
)
def test_a_scene_with_no_falling_spectrum_is_not_taken_for_noise(engine, truth, sensing, m):
    told, untold = (solved(engine, truth, sensing, m, noise_std=said, **BRIEF) for said in (0, None))
    assert psnr(untold.images, truth) > psnr(told.images, truth) - 1.5
    assert not codes(untold)


def test_a_full_scan_without_noise_keeps_its_texture(engine):
    result = solved(engine, GREY, {"kind": "hadamard"}, 64 * 64, **BRIEF)
    assert psnr(result.images, GREY) > 45


def test_the_error_bar_allows_for_noise_that_passes_for_texture(engine):
    mottled = GREY + 0.4 * gaussian_filter(np.random.default_rng(1).normal(size=GREY.shape), (0, 0, 0.9, 0.9))
    result = solved(
        engine, mottled, {"kind": "mask", "seed": 0}, 64 * 64, change=noisy(0.004), effort="normal"
    )
    assert (abs(result.images - mottled) < 2 * result.std).mean() > 0.9


def test_white_noise_in_flat_regions_is_found_at_once(engine):
    disc = np.kron(0.4 + 0.003 * DOWN + 0.3 * (np.hypot(DOWN, ACROSS) < 12), np.ones((2, 2)))
    result = solved(engine, disc, {"kind": "mask", "seed": 0}, 10_000, change=noisy(0.01), **BRIEF)
    assert result.summary.resolved.noise_std[0] == pytest.approx(0.01, rel=0.3)


@pytest.mark.slow
def test_declaring_photon_noise_gains_where_photons_are_few(engine):
    truth = GREY**3

    def counted(y):
        return np.random.default_rng(0).poisson(3 * y / y.mean()) * y.mean() / 3

    told, untold = (
        solved(engine, truth, HALVED, None, change=counted, noise=noise, effort="normal", **BRIEF)
        for noise in ("poisson", "gaussian")
    )
    assert psnr(told.images, truth) > psnr(untold.images, truth)


@pytest.mark.slow
def test_unrelated_channels_do_as_well_together_as_alone(engine):
    stains = np.concatenate([stars(40, 2), GREY, FRINGES], 1)
    mixed = np.concatenate([photograph(3, 64, 64), stains])
    together, alone = (
        solved(engine, each, HALVED, None, noise_std=0, **BRIEF) for each in (mixed, stains.swapaxes(0, 1))
    )
    assert psnr(together.images[1:], stains) > psnr(alone.images.swapaxes(0, 1), stains) - 0.5
    assert 1 / 3 < (together.std[1] ** 2).mean() / ((together.images[1] - stains) ** 2).mean() < 3


@pytest.mark.slow
def test_highlights_do_not_hide_the_error_in_the_rest(engine):
    truth = GREY + 20 * stars(2, 0.7)
    result = solved(engine, truth, *CASES["blur"][1:], noise_std=0, effort="normal")
    assert (abs(result.images - truth) < 2 * result.std).mean() > 0.88


@pytest.mark.parametrize("phase", [2.3, 0.04 * DOWN + 0.002 * ACROSS**2], ids=["constant", "smooth"])
def test_a_smooth_phase_lets_half_of_k_space_stand_for_the_other(engine, phase):
    half = np.broadcast_to(DOWN[0, 0] > -7, (64, 64))
    sensing = {"kind": "fourier", "mask": array_id(half), "centered": True}
    result = solved(engine, GREY * np.exp(1j * phase), sensing, None, half, **BRIEF)
    assert psnr(result.images, GREY) > 37
    assert abs(np.angle(np.exp(1j * (result.phase - phase))))[GREY > 0.3].mean() < 0.05
