"""The image and its error bar under operators that hide whole structures, or see some only faintly."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from genrecon.operators import array_id, build
from genrecon.solvers.admm import least_level
from genrecon.solvers.blindness import blindness
from genrecon.solvers.spectrum import responses
from genrecon.solvers.steps import run
from tests.engine.test_any_size import CASES, GREY, LINES, codes, noisy, photograph, solved
from tests.parts import CPU, psnr, spec_of

HOLE = np.pad(np.ones((24, 24), bool), 20)
AROUND = {"kind": "mask", "indices": np.flatnonzero(~HOLE).tolist()}
SCATTERED = np.random.RandomState(1).rand(64, 64) < 0.4
SCATTERED[0, 0] = True
UNIFORM = {"kind": "fourier", "mask": array_id(SCATTERED), "image": "real"}, None, SCATTERED
BRIEFLY = {"effort": "normal", "sampler": {"steps": 1, "chains": 1}}


def views(count, span, bins=92):
    return {"kind": "radon", "angles": (np.arange(count) * span / count).tolist(), "bins": bins}, None


def hidden(shape, sensing, m, *arrays):
    operator = build(spec_of(sensing), shape, m, *arrays).to(CPU)
    return run(blindness(operator, run(responses(operator, CPU)))).hidden


@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_the_error_bar_is_widest_inside_a_hole(engine, effort):
    result = solved(engine, GREY, AROUND, None, effort=effort)
    std, error = result.std[0, 0], abs(result.images - GREY)[0, 0]
    assert (error < 2 * std)[HOLE].mean() > 0.85
    assert std[28:36, 28:36].min() > 10 * np.median(std[~HOLE])


def test_the_error_bar_holds_under_a_missing_wedge(engine):
    result = solved(engine, GREY, *views(24, 90))
    error = (result.images - GREY) ** 2
    assert 1 / 3 < result.summary.diagnostics[0].estimated_mse / error.mean() < 3
    assert (error < 4 * result.std**2).mean() > 0.88


def test_gaps_near_the_centre_of_k_space_are_filled_and_the_error_bar_covers_the_rest(engine):
    result = solved(engine, GREY, *UNIFORM)
    assert psnr(result.images, GREY) > 28
    assert (abs(result.images - GREY) < 2 * result.std).mean() > 0.95


@pytest.mark.parametrize("name", CASES)
def test_the_usual_operators_hide_nothing(name):
    truth, *case = CASES[name]
    assert hidden(truth.shape[1:], *case) is None


def test_a_missing_wedge_raises_the_level_as_a_gap_in_k_space_does():
    def least(sensing, m, *arrays):
        operator = build(spec_of(sensing), (1, 64, 64), m, *arrays).to(CPU)
        return float(run(least_level(operator, run(responses(operator, CPU)), torch.full((1, 1), 0.3))))

    assert min(least(*views(24, 90)), least(*UNIFORM)) > 4 * least(*views(24, 180))


def test_the_outside_of_the_coil_maps_is_no_hole():
    maps = np.stack([HOLE * np.exp(1j * k * np.arange(64) / 8) for k in range(4)]) / 2
    sensing = {"kind": "fourier", "mask": array_id(LINES), "centered": True, "coils": array_id(maps)}
    assert hidden((1, 64, 64), sensing, None, LINES, maps) is None


@pytest.mark.parametrize("said", [0, None])
def test_multipliers_that_a_round_cannot_reach_do_not_push_the_image(engine, said):
    """With them, this gives 17 to 20 dB."""
    truth = photograph(1, 96, 96)
    assert psnr(solved(engine, truth, *views(20, 90, 138), noise_std=said).images, truth) > 20.5


@pytest.mark.slow
@pytest.mark.parametrize("std", [0, 0.003])
def test_readings_that_no_image_could_give_bound_the_noise(engine, std):
    lines = np.tile((np.arange(64) % 2 == 0) | (abs(np.fft.fftfreq(64)) < 0.1), (64, 1))
    sensing = {"kind": "fourier", "mask": array_id(lines), "image": "real"}
    result = solved(engine, GREY, sensing, None, lines, change=noisy(std), **BRIEFLY)
    # Only the real parts have noise, so the mean variance is half of theirs.
    assert result.summary.resolved.noise_std[0] == pytest.approx(std / 2**0.5, rel=0.25, abs=1e-4)


@pytest.mark.parametrize("values", ["signs", "binary"])
def test_a_smooth_image_is_not_taken_for_one_in_another_layout(engine, values):
    truth = gaussian_filter(photograph(1, 96, 96), (0, 0, 1, 1))
    sensing = {"kind": "bernoulli", "seed": 0, "block": 32, "values": values}
    assert not codes(solved(engine, truth, sensing, 1350))


def test_a_hole_does_not_pass_for_a_region_free_of_noise(engine):
    half = {"kind": "mask", "indices": list(range(40 * 64))}
    result = solved(engine, GREY, half, None, change=noisy(0.05), **BRIEFLY)
    assert result.summary.resolved.noise_std[0] == pytest.approx(0.05, rel=0.35)


def test_the_error_bar_covers_a_brightness_that_was_not_measured(engine):
    lines = LINES.copy()
    lines[32, 32] = False
    sensing = {"kind": "fourier", "mask": array_id(lines), "centered": True, "image": "real"}
    result = solved(engine, GREY, sensing, None, lines)
    assert (abs(result.images - GREY) < 2 * result.std).mean() > 0.9


@pytest.mark.parametrize("shape", [(1, 64, 64), (3, 37, 61)])
@pytest.mark.parametrize(
    ("fields", "gaps"),
    [
        ({}, False),
        ({"order": "cake-cutting"}, False),
        ({"order": "natural"}, True),
        ({"order": "random", "seed": 0}, True),
    ],
)
def test_hadamard_patterns_leave_gaps_unless_the_coarse_ones_come_first(shape, fields, gaps):
    operator = build(spec_of({"kind": "hadamard", **fields}), shape, 600)
    assert operator.has_spectral_gaps == operator.to(CPU).has_spectral_gaps == gaps


def test_one_blind_direction_does_not_bound_the_noise(engine):
    """The mean of a real image has no imaginary part, and here that one reading is zero by chance."""
    half = np.zeros((64, 64), bool)
    half[1:32], half[0, 0] = True, True

    def change(y):
        y = noisy(0.05)(y) + 0.05j * np.random.RandomState(1).standard_normal(y.shape)
        y[:, 0] = y[:, 0].real + 0.003j
        return y

    sensing = {"kind": "fourier", "mask": array_id(half), "image": "real"}
    result = solved(engine, GREY, sensing, None, half, change=change, **BRIEFLY)
    assert result.summary.resolved.noise_std[0] == pytest.approx(0.05, rel=0.35)
