"""What real cameras and scanners add to a simulation's readings, which must need no setting."""

import numpy as np
import pytest
from scipy.ndimage import convolve

from genrecon.operators import array_id, build
from genrecon.schema.request import Request
from genrecon.solvers import sinogram
from tests.engine.test_any_size import KERNEL, codes, noisy, photograph, solved
from tests.engine.test_unusual_scenes import BRIEF, stars
from tests.parts import psnr, spec_of

SCENE = photograph(1, 80, 80)
FRAME = np.s_[..., 16:64, 16:64]
RADIUS = np.hypot(*np.mgrid[:48, :48] - 23.5)
SLICE = SCENE[FRAME] * (RADIUS < 19)
ANGLES = np.arange(0, 180, 10.0)
SCAN = {"kind": "radon", "angles": ANGLES.tolist(), "bins": 48}


def recovered(engine, y, sensing, *arrays, **fields):
    fields = {"model": "natural", "effort": "fast", "seed": 0, "shape": (1, 48, 48), **BRIEF, **fields}
    y = y if y.ndim == 2 else y.ravel()
    return engine.reconstruct(Request(measurements=y, sensing=sensing, **fields), *arrays)


def deblurred(engine, scene, kernel, change=lambda y: y):
    y = change(noisy(0.003)(convolve(scene, kernel[None, None])[FRAME]))
    return recovered(engine, y, {"kind": "convolution", "kernel": array_id(kernel)}, kernel)


def views(image, **fields):
    operator = build(spec_of(SCAN | fields), image.shape[1:])
    return operator.measure(image).reshape(len(image), len(ANGLES), -1)


def test_a_blurred_scene_may_go_on_beyond_the_frame(engine):
    kernel = np.eye(9)[::-1] / 9
    result = deblurred(engine, SCENE, kernel)
    declared = build(result.summary.resolved.request.sensing, (1, 48, 48), None, kernel)
    assert result.summary.resolved.operator_fingerprint == declared.fingerprint()
    assert psnr(result.images, SCENE[FRAME]) > 26
    assert result.std.shape == (1, 1, 48, 48) and result.draws.shape[-2:] == (48, 48) and not codes(result)


@pytest.mark.slow
def test_a_blank_first_frame_does_not_decide_the_boundary(engine):
    y = np.concatenate([0 * SCENE[FRAME], convolve(SCENE, KERNEL[None, None])[FRAME]]).reshape(2, -1)
    sensing = {"kind": "convolution", "kernel": array_id(KERNEL)}
    together, alone = recovered(engine, y, sensing, KERNEL), recovered(engine, y[1], sensing, KERNEL)
    assert psnr(together.images[1:], SCENE[FRAME]) > psnr(alone.images, SCENE[FRAME]) - 0.3


@pytest.mark.parametrize(
    "kernel", [KERNEL, pytest.param(np.eye(9) / 9, marks=pytest.mark.slow)], ids=["bell", "line"]
)
def test_hot_and_dead_pixels_are_filled_in(engine, kernel):
    def faulty(y):
        y[0, 0, [0, 9, 20, 21, 33, 40], [7, 30, 12, 41, 25, 47]] = [1, 1, 1, 1, 0, 1]
        return y

    clean, mended = deblurred(engine, SCENE, kernel), deblurred(engine, SCENE, kernel, faulty)
    assert psnr(mended.images, SCENE[FRAME]) > psnr(clean.images, SCENE[FRAME]) - 0.3
    assert codes(mended) == ["readings_left_out"] and not codes(clean)


@pytest.mark.slow
def test_a_bright_light_is_no_hot_pixel_and_hides_no_noise(engine):
    scene, disc = photograph(1, 112, 112), 1.0 * (np.hypot(*np.mgrid[-3:4, -3:4]) < 3.6)
    scene[0, 0, 30:32, 44:46] = 30
    kernel, frame = disc / disc.sum(), np.s_[..., 16:96, 16:96]
    y, sensing = (
        noisy(0.003)(convolve(scene, kernel[None, None])[frame]),
        {"kind": "convolution", "kernel": array_id(kernel)},
    )
    result = recovered(engine, y, sensing, kernel, shape=(1, 80, 80), effort="normal")
    assert result.summary.resolved.noise_std[0] == pytest.approx(0.003, rel=0.5) and not codes(result)


@pytest.mark.slow
def test_a_scanners_faults_cost_next_to_nothing(engine):
    faulty = noisy(0.05)(views(SLICE, centre=25.2)) + np.random.default_rng(0).normal(0, 0.5, (18, 1))
    faulty[:, :, 14] += 5
    clean, mended = (recovered(engine, y, SCAN) for y in (noisy(0.05)(views(SLICE)), faulty))
    assert psnr(mended.images, SLICE) > psnr(clean.images, SLICE) - 1
    assert mended.summary.resolved.request.sensing.centre == pytest.approx(25.2, abs=0.1)
    assert mended.summary.resolved.operator_fingerprint == build(spec_of(SCAN), (1, 48, 48)).fingerprint()
    assert codes(mended) == ["readings_left_out"] and clean.summary.resolved.request.sensing.centre is None


@pytest.mark.slow
def test_an_object_may_be_wider_than_the_detector(engine):
    wide = SCENE * (np.hypot(*np.mgrid[:80, :80] - 39.5) < 33)
    assert psnr(recovered(engine, views(wide), SCAN).images, wide[FRAME]) > 18
    assert psnr(solved(engine, SCENE[FRAME], SCAN, None, **BRIEF).images, SCENE[FRAME]) > 28


@pytest.mark.parametrize("seed", range(8))
def test_the_axis_is_found_unless_it_is_the_middle(seed):
    random = np.random.default_rng(seed)
    image = np.roll(SLICE * (RADIUS < 13), random.integers(-4, 5, 2), (2, 3))
    centre, air = 23.5 + random.uniform(0.5, 3) * (-1) ** seed, noisy(0.03 * (seed % 3))
    found = sinogram.rotation_axis(air(views(image, centre=centre)) + 0.02 * seed, ANGLES)
    assert found == pytest.approx(centre, abs=0.1)
    assert sinogram.rotation_axis(air(views(image)), ANGLES) is None


@pytest.mark.parametrize(
    "image",
    [SLICE, SCENE[FRAME], stars(40, 0.6)[..., 8:56, 8:56], 0 * SLICE, abs(RADIUS[None, None] - 12) < 0.5],
    ids=["slice", "square", "stars", "empty", "tube"],
)
@pytest.mark.parametrize("bins", [48, 49, 70])
def test_a_sound_scan_is_left_as_it_is(image, bins):
    sound = views(1.0 * image, bins=bins)
    np.testing.assert_allclose(sinogram.levelled(sound), sound, atol=1e-9)
    assert not sinogram.faulty_bins(sound, (bins - 1) / 2).any()
    assert sinogram.rotation_axis(sound, ANGLES) is None
