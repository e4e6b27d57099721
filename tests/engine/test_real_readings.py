"""What real cameras and scanners add to a simulation's readings, which must need no setting."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import convolve, gaussian_filter

from genrecon.operators import array_id, build
from genrecon.schema.request import Request
from genrecon.solvers import kspace, sinogram
from genrecon.solvers.blur_noise import stopband_noise
from genrecon.solvers.drift import drift
from genrecon.solvers.highlights import set_aside
from genrecon.solvers.spectrum import responses
from genrecon.solvers.steps import run
from tests.engine.test_any_size import KERNEL, codes, noisy, photograph, solved
from tests.engine.test_unusual_scenes import BRIEF, stars
from tests.parts import psnr, spec_of

SCENE = photograph(1, 80, 80)
FRAME = np.s_[..., 16:64, 16:64]
RADIUS = np.hypot(*np.mgrid[:48, :48] - 23.5)
SLICE = SCENE[FRAME] * (RADIUS < 19)
ANGLES = np.arange(0, 180, 10.0)
SCAN = {"kind": "radon", "angles": ANGLES.tolist(), "bins": 48}
LINES = np.repeat(((abs(np.fft.fftfreq(48)) < 0.1) | (np.arange(48) % 5 == 0))[:, None], 48, 1)
DISC = np.hypot(*np.mgrid[-3:4, -3:4]) < 3.6
DISC = DISC / DISC.sum()
CPU = torch.device("cpu")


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
    assert mended.summary.resolved.saturation is None


@pytest.mark.slow
def test_a_bright_light_is_no_hot_pixel_and_hides_no_noise(engine):
    scene = photograph(1, 112, 112)
    scene[0, 0, 30:32, 44:46] = 30
    kernel, frame = DISC, np.s_[..., 16:96, 16:96]
    y, sensing = (
        noisy(0.003)(convolve(scene, kernel[None, None])[frame]),
        {"kind": "convolution", "kernel": array_id(kernel)},
    )
    result = recovered(engine, y, sensing, kernel, shape=(1, 80, 80), effort="normal")
    assert result.summary.resolved.noise_std[0] == pytest.approx(0.003, rel=0.5) and not codes(result)


@pytest.mark.parametrize("pixel_range", [None, pytest.param((0, 1), marks=pytest.mark.slow)])
def test_clipped_lights_do_not_ring(engine, pixel_range):
    scene, kernel, away = SCENE.copy(), np.eye(9) / 9, RADIUS > 14
    scene[0, 0, 34:46, 34:46] = 4
    y = noisy(0.003)(convolve(scene, kernel[None, None])[FRAME]).clip(max=1)
    sensing = {"kind": "convolution", "kernel": array_id(kernel)}
    result = recovered(engine, y, sensing, kernel, pixel_range=pixel_range)
    with_light, without = (
        np.mean((each.images - SCENE[FRAME])[..., away] ** 2)
        for each in (result, deblurred(engine, SCENE, kernel))
    )
    assert with_light < 2 * without
    assert result.images[0, 0, 20:28, 20:28].min() >= 1 and (result.images.max() > 2) == (pixel_range is None)
    assert result.span == (0, 1) and result.summary.resolved.saturation == pytest.approx(1)
    assert result.std[0, 0, 24, 24] > 0.2 and codes(result) == ["readings_left_out"]


@pytest.mark.parametrize("kernel", [KERNEL, np.ones((3, 3)) / 9], ids=["bell", "box"])
@pytest.mark.parametrize(
    "image",
    [(3 * SCENE[FRAME]).clip(max=1), np.random.default_rng(0).random((1, 1, 48, 48)) > 0.08],
    ids=["sky", "specks"],
)
def test_a_white_that_is_the_scenes_own_is_left_as_it_is(kernel, image):
    operator = build(spec_of({"kind": "convolution", "kernel": array_id(kernel)}), (1, 48, 48), None, kernel)
    y = noisy(0.005)(operator.measure(1.0 * image)).clip(max=1)
    _, filled, found = run(
        set_aside(operator.to(CPU), torch.tensor(y / operator.scale), torch.tensor(y == 1))
    )
    assert (y == 1).sum() > 40 and found is None and not filled.any()


def smoothed(y):
    grain = gaussian_filter(np.random.default_rng(0).normal(size=y.shape), (0, 0, 0.7, 0.7))
    return y + 0.01 * grain / grain.std()


def as_jpeg(y):
    file = io.BytesIO()
    Image.fromarray((255 * y[0, 0]).round().astype(np.uint8)).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file)) / 255


@pytest.mark.parametrize("camera", [smoothed, pytest.param(as_jpeg, marks=pytest.mark.slow)])
def test_a_cameras_noise_need_not_be_white(engine, camera):
    scene, frame = photograph(1, 112, 112), np.s_[..., 8:104, 8:104]
    clean = convolve(scene, DISC[None, None])[frame]
    y, sensing = camera(clean).ravel(), {"kind": "convolution", "kernel": array_id(DISC)}
    found, told = (
        psnr(recovered(engine, y, sensing, DISC, shape=(1, 96, 96), noise_std=each).images, scene[frame])
        for each in (None, 1.5 * float(np.std(y - clean.ravel())))
    )
    assert found > told - 0.7


@pytest.mark.parametrize("kernel", [KERNEL, DISC, np.eye(9) / 9], ids=["bell", "disc", "line"])
@pytest.mark.parametrize("noise", [0.004, 0.02])
def test_the_stopband_shows_no_more_noise_than_there_is(kernel, noise):
    down, across = np.mgrid[:96, :96] - 47.5
    chart = gaussian_filter(1.0 * (np.sin(18 * np.arctan2(down, across)) > 0), 0.5)
    images = np.stack([photograph(1, 96, 96)[0, 0], chart, np.cos(down + 0.4 * across)])[:, None]
    operator = build(spec_of({"kind": "convolution", "kernel": array_id(kernel)}), (1, 96, 96), None, kernel)
    y = torch.tensor(noisy(noise)(operator.measure(images)), dtype=torch.float32)
    found = stopband_noise(operator.to(CPU), y).sqrt()
    assert found.max() < 1.3 * noise and found[0] >= 0.7 * noise


@pytest.mark.slow
@pytest.mark.parametrize(("effort", "radius"), [("fast", 3.6), ("normal", 3.6), ("normal", 4.4)])
def test_the_error_bars_hold_under_a_sharp_kernel(engine, effort, radius):
    image, distance = photograph(1, 96, 96), np.hypot(*np.mgrid[-5:6, -5:6])
    kernel = (radius + 0.5 - distance).clip(0, 1) if radius > 4 else 1.0 * (distance < radius)
    kernel /= kernel.sum()
    sensing = {"kind": "convolution", "kernel": array_id(kernel), "boundary": "reflect"}
    y = noisy(0.002)(convolve(image, kernel[None, None])).ravel()
    fields = {"model": "natural", "shape": (1, 96, 96), "effort": effort, "seed": 0}
    result = engine.reconstruct(Request(measurements=y, sensing=sensing, **fields), kernel)
    assert 0.5 < result.summary.diagnostics[0].estimated_mse / np.mean((result.images - image) ** 2) < 2


def test_an_exact_blur_is_found_to_have_no_noise(engine):
    y = convolve(photograph(1, 96, 96), DISC[None, None])
    result = recovered(engine, y, {"kind": "convolution", "kernel": array_id(DISC)}, DISC, shape=(1, 96, 96))
    assert result.summary.resolved.noise_std[0] < 0.001


def scan(image, mask=LINES):
    operator = build(spec_of({"kind": "fourier", "mask": array_id(mask)}), (1, 48, 48), None, mask)
    return operator, operator.measure(image)


@pytest.mark.parametrize("seed", range(4))
def test_spikes_in_k_space_are_found(seed):
    operator, y = scan(SLICE * (RADIUS < 15))
    # Around zero and half a cycle a pixel, a sample is its own twin.
    places = np.flatnonzero(abs(abs(np.fft.fftfreq(48)[np.nonzero(LINES)[1]]) - 0.3) < 0.1)
    hit = np.isin(np.arange(y.size), np.random.default_rng(seed).choice(places, 2))
    target = torch.tensor(operator.to_real(y + 30j**0.5 * 10**seed * hit)[0])
    assert kspace.spikes(operator.to(CPU), target)[0].tolist() == hit.repeat(2).tolist()


@pytest.mark.parametrize("mask", [LINES, LINES | True], ids=["lines", "all"])
@pytest.mark.parametrize("shift", [0, 2])
def test_a_grating_is_no_spike(mask, shift):
    down, across = np.mgrid[:48, :48] * 2 * np.pi / 48
    images = np.stack([1 + np.cos(k * down + 9 * across) for k in range(24)])[:, None]
    operator, y = scan(images * np.exp(1j * shift * across), mask)
    assert not kspace.spikes(operator.to(CPU), torch.tensor(operator.to_real(y)[0])).any()


@pytest.mark.slow
def test_a_spike_costs_next_to_nothing(engine):
    y, sensing = scan(SLICE)[1], {"kind": "fourier", "mask": array_id(LINES)}
    clean, mended = (
        recovered(engine, y + size * (np.arange(y.size) == 70), sensing, LINES) for size in (0, 9)
    )
    assert psnr(mended.images, SLICE) > psnr(clean.images, SLICE) - 0.3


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
def test_faint_stripes_in_a_sinogram_make_no_strong_rings(engine):
    scan = SCAN | {"angles": list(range(0, 180, 2))}
    y = noisy(0.1)(build(spec_of(scan), (1, 48, 48)).measure(SLICE)).reshape(1, 90, 48)
    stripes = np.random.default_rng(0).normal(0, 0.5, 48)
    left = sinogram.without_stripes(y + stripes, np.array(scan["angles"]), 23.5) - y
    assert np.diff(left).std() < 0.6 * np.diff(stripes).std()
    assert psnr(recovered(engine, y + stripes, scan).images, SLICE) > 27


@pytest.mark.slow
def test_an_object_may_be_wider_than_the_detector(engine):
    wide = SCENE * (np.hypot(*np.mgrid[:80, :80] - 39.5) < 33)
    assert psnr(recovered(engine, views(wide), SCAN).images, wide[FRAME]) > 18
    assert psnr(solved(engine, SCENE[FRAME], SCAN, None, **BRIEF).images, SCENE[FRAME]) > 28


@pytest.mark.parametrize("kind", ["hadamard", "bernoulli"])
def test_a_drifting_lamp_is_found(kind):
    operator = build(
        spec_of({"kind": kind} | ({"seed": 1} if kind == "bernoulli" else {})), (1, 32, 32), 1000
    )
    patterns, time = 1.0 * (operator.matrix() > 0), np.linspace(0, 1, 1000)
    operator = build(spec_of({"kind": "matrix", "id": array_id(patterns)}), (1, 32, 32), None, patterns)
    y, lamp = operator.measure(photograph(1, 32, 32)), 0.03 * (time + np.sin(9 * time))
    operator = operator.to(CPU)
    target = torch.tensor(np.concatenate([y, y * (1 + lamp)]))
    none, found = drift(operator, run(responses(operator, CPU)), target).numpy() / np.median(y)
    assert not none.any() and np.std(found - lamp) < 0.15 * np.std(lamp)


def test_patterns_that_change_slowly_show_no_drift():
    patterns = (
        gaussian_filter(np.random.default_rng(0).normal(size=(600, 32, 32)), (5, 1, 1)).reshape(600, -1) ** 2
    )
    operator = build(spec_of({"kind": "matrix", "id": array_id(patterns)}), (1, 32, 32), None, patterns)
    y, operator = operator.measure(photograph(1, 32, 32)), operator.to(CPU)
    assert not drift(operator, run(responses(operator, CPU)), torch.tensor(y)).any()


@pytest.mark.slow
def test_a_drifting_lamp_costs_little(engine):
    image, sensing = photograph(1, 64, 64), {"kind": "hadamard", "order": "sequency"}
    y = build(spec_of(sensing), (1, 64, 64), 1200).measure(image)
    steady, drifting = (
        psnr(recovered(engine, (y + y[0, 0]) * lamp, sensing, shape=(1, 64, 64)).images, image)
        for lamp in (1, 1 + 0.02 * np.sin(np.arange(1200) / 200))
    )
    assert drifting > steady - 1.5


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
    np.testing.assert_array_equal(sinogram.without_stripes(sound, ANGLES, (bins - 1) / 2), sound)
    assert not sinogram.faulty_bins(sound, (bins - 1) / 2).any()
    assert sinogram.rotation_axis(sound, ANGLES) is None
