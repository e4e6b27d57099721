"""The noise of MRI and CT scans, which is never declared and must be found even in haste."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from genrecon.operators import array_id, build
from genrecon.solvers import sinogram
from tests.engine.test_any_size import noisy, photograph, solved
from tests.engine.test_real_readings import SCENE, SLICE
from tests.engine.test_unusual_scenes import BRIEF
from tests.parts import psnr, spec_of

DOWN, ACROSS = (np.mgrid[:64, :64] - 31.5) / 64
# Its spectrum does not fall as a power law, so the Gaussian prior takes the noise for detail.
STRIPED = photograph(1, 64, 64) * gaussian_filter(1.0 * (np.hypot(DOWN, ACROSS) < 0.4), 1)
STRIPED = STRIPED * (1 + np.tanh(3 * np.sin(60 * DOWN + 90 * ACROSS**2))) / 2
MASK = np.repeat(
    ((np.random.RandomState(0).rand(64) < 0.3) | (abs(np.fft.fftfreq(64)) < 0.08))[:, None], 64, 1
)
MAPS = np.stack(
    [np.exp(2j * (u * ACROSS - v * DOWN) + 2 * (u * DOWN + v * ACROSS)) for u, v in [(1, 0), (-1, 0), (0, 1)]]
)
MAPS = MAPS / np.linalg.norm(MAPS, axis=0)


def projections(image, degrees, **fields):
    sensing = {"kind": "radon", "angles": list(degrees), "bins": 70, **fields}
    operator = build(spec_of(sensing), image.shape[1:])
    return operator.measure(image).reshape(1, len(degrees), -1), operator.centre


@pytest.mark.parametrize("arrays", [(MASK,), (MASK, MAPS)], ids=["one coil", "three"])
def test_the_noise_of_a_complex_scan_is_found_in_haste(engine, arrays):
    sensing = {"kind": "fourier"} | dict(zip(("mask", "coils"), map(array_id, arrays), strict=False))

    def change(y):
        return y + 0.04 * np.random.default_rng(0).normal(size=(*y.shape, 2)) @ [1, 1j]

    found, told = (
        solved(
            engine,
            STRIPED * np.exp(2j * DOWN),
            sensing,
            None,
            *arrays,
            change=change,
            noise_std=each,
            **BRIEF,
        )
        for each in (None, 0.04)
    )
    assert found.summary.resolved.noise_std[0] == pytest.approx(0.04, rel=0.3)
    assert psnr(found.images, STRIPED) > psnr(told.images, STRIPED) - 0.5


@pytest.mark.parametrize("effort", ["fast", pytest.param("normal", marks=pytest.mark.slow)])
def test_the_noise_of_a_few_views_is_found(engine, effort):
    sensing = {"kind": "radon", "angles": list(range(0, 180, 10)), "bins": 48}
    result = solved(engine, SLICE, sensing, None, change=noisy(0.15), effort=effort, **BRIEF)
    assert result.summary.resolved.noise_std[0] == pytest.approx(0.15, rel=0.3)


@pytest.mark.parametrize("seed", range(6))
def test_views_contradict_each_other_by_their_noise(seed):
    random = np.random.default_rng(seed)
    degrees = random.uniform(0, [110, 180, 360][seed % 3], [20, 300][seed % 2])
    views, centre = projections(SLICE, degrees, centre=random.uniform(30, 40))
    noise = random.normal(0, 0.5, views.shape)
    assert 0.35 < sinogram.least_noise(views + noise, noise, degrees, centre)[0] ** 0.5 < 0.55
    assert sinogram.least_noise(views, views, degrees, centre)[0] ** 0.5 < 0.05


@pytest.mark.parametrize("surround", [0.1, 1])
def test_an_object_that_leaves_the_detector_is_no_noise(surround):
    degrees, image = (
        np.arange(0, 180, 6.0),
        np.pad(SLICE, [(0, 0), (0, 0), (16, 16), (16, 16)]) + surround * SCENE,
    )
    views, centre = projections(image, degrees)
    assert sinogram.least_noise(views, 0.1 * views, degrees, centre)[0] == 0
