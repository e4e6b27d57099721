"""Refinement and its honesty, with the bundled digit model on digits that another model drew."""

import numpy as np
import pytest

from tests.parts import generated, operator_of, psnr, request_for

QUICK = {"steps": 100, "chains": 2}


@pytest.fixture(scope="module")
def digits(models):
    return generated(models.load("mnist-dcgan"), 3, seed=4)


def ratio(result, truth):
    true = ((result.images - truth) ** 2).mean((1, 2, 3))
    return np.median([each.estimated_mse for each in result.summary.diagnostics] / true)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sensing", "noise", "method", "gain"),
    [
        ({"kind": "gaussian", "seed": 1}, 0.0, "vamp", 6.0),
        ({"kind": "gaussian", "seed": 1}, 0.1, "vamp", 0.0),
        ({"kind": "hadamard"}, 0.0, "admm", 1.0),
        ({"kind": "hadamard"}, 0.1, "admm", -0.3),
    ],
)
def test_refinement_gains_and_knows_its_error_without_being_told_the_noise(
    engine, digits, sensing, noise, method, gain
):
    result = engine.reconstruct(
        request_for("mnist-vae", digits, 150, sensing, noise, noise_std=None, sampler=QUICK)
    )
    assert result.summary.resolved.refinement == [method] * 3
    assert psnr(result.images, digits) > psnr(result.sampler_mean, digits) + gain
    assert 0.5 < ratio(result, digits) < 2
    assert np.median(result.summary.resolved.noise_std) == pytest.approx(noise, abs=0.03)
    assert 0 <= result.images.min() <= result.images.max() <= 1
    assert not result.summary.warnings


@pytest.mark.parametrize("noise_std", [0.0, None])
def test_scaling_and_mixing_the_rows_changes_nothing(engine, models, noise_std):
    truth, random = generated(models.load("linear"), 2), np.random.RandomState(0)
    truth += 0.05 * random.standard_normal(truth.shape)
    base = operator_of({"kind": "gaussian", "seed": 0}, (1, 4, 4), 10).matrix()
    first, *others = (
        engine.reconstruct(
            request_for("linear", truth, None, matrix, noise_std=noise_std, refine="none"), matrix
        ).images
        for matrix in (base, 1e6 * base, np.logspace(-3, 3, 10)[:, None] * base, random.rand(10, 10) @ base)
    )
    for images in others:
        np.testing.assert_allclose(images, first, atol=1e-3)


@pytest.mark.parametrize("noise_std", [0.0, None])
@pytest.mark.parametrize(
    ("scale", "change", "named"),
    [
        (1, {"sensing": {"kind": "gaussian", "seed": 2}}, "seed"),
        (1, {"sensing": {"kind": "gaussian", "seed": 1, "transposed": True}}, "sensing.transposed false"),
        (1, {"sensing": {"kind": "gaussian", "seed": 1, "rng": "torch-cpu"}}, 'sensing.rng "numpy"'),
        (1, {"pixel_range": (-1, 1)}, "pixel_range"),
        (1, {"pixel_range": (0, 255)}, "pixel_range"),
        (255, {}, "pixel_range"),
    ],
    ids=str,
)
def test_a_wrong_convention_is_flagged(engine, digits, scale, change, named, noise_std):
    right = request_for(
        "mnist-vae", scale * digits[:1], 98, sampler={"steps": 40, "chains": 2}, refine="none"
    )
    result = engine.reconstruct(type(right)(**{**dict(right), **change, "noise_std": noise_std}))
    assert not result.summary.diagnostics[0].fits
    assert named in {notice.code: notice.message for notice in result.summary.warnings}["does_not_fit"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measured_in", "said", "fits"),
    [((0, 1), (0, 1), True), ((-1, 1), (-1, 1), True), ((-1, 1), (0, 1), False), ((0, 1), (-1, 1), False)],
)
def test_a_photograph_in_the_other_range_is_flagged(engine, models, measured_in, said, fits):
    photographs = generated(models.load("cifar10-dcgan"), 8, seed=2)
    # One with no dark part looks the same in both ranges.
    photographs = photographs[(photographs < 0.4).mean((1, 2, 3)) > 0.05]
    measured = np.interp(photographs, (0, 1), measured_in)
    settings = {"pixel_range": said, "noise_std": None, "refine": "none", "sampler": QUICK}
    result = engine.reconstruct(request_for("cifar10-dcgan", measured, 192, **settings))
    assert [each.fits for each in result.summary.diagnostics] == [fits] * 7


@pytest.mark.slow
def test_zero_one_patterns_of_a_photograph_do_as_well_as_signs(engine, models):
    truth, found = generated(models.load("cifar10-vae"), 2), {}
    for values in ("signs", "binary"):
        sensing = {"kind": "bernoulli", "seed": 0, "values": values}
        result = engine.reconstruct(request_for("cifar10-dcgan", truth, 384, sensing, sampler=QUICK))
        found[values] = psnr(result.images, truth)
    assert found["binary"] > found["signs"] - 1


@pytest.mark.slow
def test_measurements_drowned_in_noise_leave_a_wide_error_bar(engine, models):
    truth = generated(models.load("cifar10-dcgan"), 4)
    result = engine.reconstruct(request_for("cifar10-dcgan", truth, 96, noise=30.0, sampler={"steps": 40}))
    assert 0.5 < ratio(result, truth) < 2
    assert psnr(result.images, truth) > psnr(result.sampler_mean, truth) - 0.1


def test_strong_declared_noise_is_no_wrong_convention(engine, models):
    truth = generated(models.load("cifar10-vae"), 6)
    fields = {"noise": 0.45, "refine": "none", "sampler": {"steps": 20, "chains": 1}}
    result = engine.reconstruct(request_for("cifar10-dcgan", truth, 384, {"kind": "hadamard"}, **fields))
    assert all(each.fits for each in result.summary.diagnostics)


def test_low_order_patterns_of_a_photograph_are_not_flagged(engine, models):
    truth = generated(models.load("cifar10-vae"), 1)
    result = engine.reconstruct(
        request_for("cifar10-dcgan", truth, 192, {"kind": "hadamard"}, sampler={"steps": 60, "chains": 1})
    )
    assert result.summary.diagnostics[0].fits
    assert psnr(result.images, truth) > psnr(result.sampler_mean, truth)
