"""A blur that was measured only roughly is resized and turned, and one that is right is left alone."""

import numpy as np
import pytest
from scipy.ndimage import convolve, gaussian_filter

from genrecon.operators import array_id, build
from genrecon.schema.result import Result, Warp
from genrecon.solvers.kernel_fit import fitted_warp, warped
from tests.engine.test_any_size import codes, noisy, photograph
from tests.engine.test_real_readings import DISC, recovered
from tests.parts import psnr

SCENE, FRAME = photograph(1, 160, 160), np.s_[..., 16:144, 16:144]
DOWN, ACROSS = np.mgrid[:160, :160]
FINE = (np.arange(136) - 67.5) / 8
FINE = FINE - 1j * FINE[:, None]


def pixels(shape):
    return shape.reshape(17, 8, 17, 8).sum((1, 3))[None] / shape.sum()


def line(length, degrees):
    turned = FINE * np.exp(-1j * np.radians(degrees))
    return pixels((abs(turned.real) < length / 2) & (abs(turned.imag) < 0.5))


def disc(radius):
    return pixels(abs(FINE) < radius)


def blurred(scene, kernel, noise=0.002):
    return noisy(noise)(convolve(1.0 * scene.reshape(1, 1, 160, 160), kernel[None])[FRAME])


@pytest.mark.parametrize("seed", range(4))
def test_the_length_and_the_angle_of_a_motion_are_found(seed):
    random = np.random.default_rng(seed)
    degrees, scale, turn = random.uniform(0, 180), random.uniform(0.85, 1.15), 9 * (-1) ** seed
    picture = 10.0 ** (6 * seed - 9) * blurred(SCENE, line(12 * scale, degrees + turn))
    found = fitted_warp(line(12, degrees), picture)
    assert found.scale == pytest.approx(scale, abs=0.04) and found.degrees == pytest.approx(turn, abs=1.5)


def test_a_disc_has_a_size_and_no_angle():
    found = fitted_warp(disc(4), blurred(SCENE, disc(4.8)))
    assert found.scale == pytest.approx(1.2, abs=0.04) and found.degrees == 0


@pytest.mark.parametrize(
    "kernel", [line(11, 30), np.ones((1, 1, 8)) / 8, DISC[None]], ids=["line", "row", "disc"]
)
def test_a_right_kernel_is_left_alone_though_the_scene_has_ripples_too(kernel):
    grain = np.random.default_rng(0).normal(size=(160, 160))
    speckle = abs(np.fft.ifft2(np.fft.fft2(grain) * (np.hypot(DOWN, ACROSS) < 22))) ** 2
    scenes = [
        SCENE,
        0 * DOWN,
        np.hypot(DOWN % 23 - 11, ACROSS % 29 - 13) < 3.3,
        (abs(DOWN - 60) < 5) & (abs(ACROSS - 70) < 5),
        (DOWN // 8 + ACROSS // 8) % 2,
        np.cos(DOWN + 1.5 * ACROSS),
        np.kron(grain[:40, :40] > 0, np.ones((4, 4))),
        gaussian_filter(SCENE[0, 0], 2),
        speckle / speckle.max(),
    ]
    assert not any(
        fitted_warp(kernel, blurred(each, kernel, noise)) for each in scenes for noise in (0, 0.01)
    )


def test_a_warped_kernel_keeps_each_channels_sum_and_its_place():
    def ellipse(scale, degrees):
        turned = (FINE - 2) * np.exp(-1j * np.radians(degrees)) / scale
        return pixels(np.exp(-((turned.real / 2) ** 2) - (turned.imag / 1.3) ** 2))

    gains = np.array([1, 2, 3])[:, None, None]
    moved, wanted = warped(gains * ellipse(1, 20), Warp(scale=1.2, degrees=15)), gains * ellipse(1.2, 35)
    down, across = (slice(side // 2 - 8, side // 2 + 9) for side in moved.shape[1:])
    np.testing.assert_allclose(moved.sum((1, 2)), [1, 2, 3])
    np.testing.assert_allclose(moved[:, down, across], wanted, atol=0.03 * wanted.max())


@pytest.mark.slow
def test_a_rough_kernel_costs_little_and_is_reported(engine):
    y, rough = blurred(SCENE, line(12, 38), 0.003), line(11, 30)
    exact, mended = (
        recovered(engine, y, {"kind": "convolution", "kernel": array_id(each)}, each, shape=(1, 128, 128))
        for each in (line(12, 38), rough)
    )
    assert psnr(mended.images, SCENE[FRAME]) > psnr(exact.images, SCENE[FRAME]) - 1.5
    assert codes(mended) == ["kernel_adjusted"] and "anticlockwise" in mended.summary.warnings[0].message
    assert not codes(exact) and exact.summary.resolved.kernel_warp is None
    resolved = Result.from_npz(mended.to_npz()).summary.resolved
    assert resolved.kernel_warp.degrees == pytest.approx(8, abs=1)
    declared = build(resolved.request.sensing, (1, 128, 128), None, rough)
    assert resolved.operator_fingerprint == declared.fingerprint()
