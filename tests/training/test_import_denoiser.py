"""Networks whose convention is known, because they are one classical filter behind a change of units."""

import pytest
import torch
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate

from genrecon.priors.denoiser import load_denoiser
from genrecon.priors.folder import load_model
from genrecon.schema.base import InputError
from genrecon.schema.manifest import Sides
from genrecon.training import import_denoiser
from genrecon.training.denoisers import importing
from tests.priors.memory import peak_bytes
from tests.training.foreign import scenes

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def models_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("GENRECON_MODELS_DIR", str(tmp_path / "models"))
    monkeypatch.setattr(importing, "TEST_IMAGES", 2)
    return tmp_path / "models"


def lee(noisy, sigma):
    """Lee's filter on [-1, 1]: a Wiener filter with the local mean and variance."""
    mean, square = (avg_pool2d(each, 5, 1, 2, count_include_pad=False) for each in (noisy, noisy * noisy))
    kept = 1 - 1.5 * sigma.view(-1, 1, 1, 1) ** 2 / (square - mean * mean).clamp(min=1e-7)
    return mean + kept.clamp(min=0) * (noisy - mean)


class Network(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def unit(noisy, sigma):
    return (lee(2 * noisy - 1, 2 * sigma) + 1) / 2


def noisy_scenes(sigma, channels=3, size=(32, 32)):
    clean = interpolate(2 * scenes()[::24, :channels] - 1, size)
    noisy = clean + sigma * torch.randn(clean.shape, generator=torch.Generator().manual_seed(1))
    return clean, noisy, torch.full((len(clean),), sigma)


def imported(function, **options):
    return load_denoiser(load_model(import_denoiser(Network(function), "mine", **options).folder), CPU)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "options", "advice"),
    [
        (lambda x, s: unit(x, s / 255), {"sigma_scale": 255}, "sigma_scale=255"),
        (lambda x, s: unit(x, s.sqrt()), {"sigma": "variance"}, "sigma='variance'"),
        (lambda x, s: x - unit(x, s), {"returns": "noise"}, "returns='noise'"),
        (lambda x, s: lee(x, s).clamp(max=1), {"network_range": (-1, 1)}, None),
        (
            lambda x, s: 255 * unit(x / 255, s),
            {"network_range": (0, 255), "sigma_scale": 1 / 255},
            "sigma_scale",
        ),
    ],
)
def test_a_convention_is_undone_when_declared_and_named_when_not(function, options, advice):
    if advice:
        with pytest.raises(InputError, match=advice):
            imported(function)
    denoiser = imported(function, **options)
    _, noisy, sigma = noisy_scenes(0.2, size=(21, 38))
    torch.testing.assert_close(
        denoiser(noisy, sigma).clamp(max=1), lee(noisy, sigma).clamp(max=1), atol=2e-3, rtol=0
    )


def test_a_wrong_range_is_named():
    with pytest.raises(InputError, match=r"network_range=\(0, 1\)"):
        imported(lambda x, s: unit(x, s).clamp(0, 1), network_range=(-1, 1))
    with pytest.raises(InputError, match=r"network_range=\(0, 255\)"):
        imported(lambda x: 255 * unit(x / 255, torch.tensor(0.1)))


@pytest.mark.slow
@pytest.mark.parametrize("ignores_sigma", [False, True])
def test_a_blind_network_of_one_level_is_scaled_to_serve_at_all(ignores_sigma):
    def blind(x):
        return unit(x, torch.full((1,), 0.02, device=x.device))

    denoiser = imported((lambda x, _: blind(x)) if ignores_sigma else blind)
    assert denoiser.min_sigma == 0.01 and denoiser.max_sigma > 0.6
    for level in (0.01, 0.1, 0.6):
        clean, noisy, sigma = noisy_scenes(level)
        ours, told = (
            (found - clean).square().mean() for found in (denoiser(noisy, sigma), lee(noisy, sigma))
        )
        assert ours < 1.25 * told


@pytest.mark.slow
def test_the_sides_channels_reach_and_memory_of_a_network_are_measured():
    def network(x, s):
        assert x.shape[1] == 1 and min(x.shape[2:]) >= 16
        return unit(x, s) + 0 * interpolate(avg_pool2d(x, 4), scale_factor=4)

    denoiser = imported(network)
    assert (denoiser.channels, denoiser.sides, denoiser.margin) == (1, Sides(multiple=4, smallest=16), 2)
    clean, noisy, sigma = noisy_scenes(0.2, size=(7, 70))
    assert (denoiser(noisy, sigma) - clean).square().mean() < 0.2**2 / 2
    assert (
        0.2
        < peak_bytes(denoiser, noisy[:, :1].repeat(1, 1, 8, 1)) / (denoiser.bytes_per_pixel * 12 * 56 * 70)
        <= 1
    )


@pytest.mark.slow
def test_a_network_of_one_size_is_tiled_and_can_leave_the_cpu():
    def network(x, s):
        return unit(x.view(-1, 3, 12, 20), s)

    with pytest.raises(InputError, match=r"size=\(H, W\)"):
        imported(network)
    model = load_model(import_denoiser(Network(network), "mine", size=(12, 20)).folder)
    clean, noisy, sigma = noisy_scenes(0.2, size=(45, 33))
    error = load_denoiser(model, CPU)(noisy, sigma) - clean
    assert error.square().mean() < 1.1 * (lee(noisy, sigma) - clean).square().mean()
    # The meta device has no values, so nothing that waits for a device can run on it.
    assert load_denoiser(model, torch.device("meta"))(noisy.to("meta"), sigma.to("meta")).shape == noisy.shape


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, s: x, "does not denoise"),
        (lambda x, s: unit(x, s) + 0.01 * torch.randn_like(x), "different images for the same input"),
        (lambda x, s: unit(x, s[:1]), "depends on the others"),
        (lambda x, s: x * torch.nan, "NaN"),
        (lambda x, s: (x, s), "returns a tuple"),
        (lambda x, s: x[:, :, ::2], r"gave \[2, 1, 128, 256\]"),
        (lambda x, s: unit(x, s) if x.sum() < 1e9 else x, r"torch\.export cannot follow"),
    ],
)
def test_networks_that_would_give_wrong_results_are_refused(models_dir, function, message):
    with pytest.raises(InputError, match=message):
        imported(function)
    assert not any(models_dir.iterdir())
