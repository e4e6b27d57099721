from pathlib import Path

import pytest
import torch

from genrecon.priors.denoiser import at_any_size, load_denoiser
from genrecon.priors.folder import Model, load_model
from genrecon.priors.registry import Registry
from genrecon.schema.manifest import Sides
from tests.priors.memory import peak_bytes

CPU = torch.device("cpu")


def discs(channels, height, width):
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    inside = (rows % 24 - 12) ** 2 + (columns % 24 - 12) ** 2 < 60
    return (1.8 * inside - 1).expand(2, channels, -1, -1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["mnist-vae", "cifar10-vae"])
def test_grey_and_colour_networks_denoise_grey_and_colour_of_any_size(name, channels, dtype):
    denoiser, clean = load_denoiser(Registry().load(name), CPU, dtype), discs(channels, 37, 50)
    noisy = clean + 0.3 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    found = denoiser(noisy, torch.full((2,), 0.3))
    assert found.dtype == torch.float32 and (found - clean).square().mean() < 0.3**2 / 4


def test_sigma_is_clamped_and_the_stored_model_is_left_alone():
    model = Registry().load("mnist-vae")
    denoiser, noisy = load_denoiser(model, CPU, torch.bfloat16), discs(1, 8, 8)
    ends = torch.tensor([denoiser.min_sigma, denoiser.max_sigma])
    assert torch.equal(denoiser(noisy, torch.tensor([0, 1e9])), denoiser(noisy, ends))
    assert model.denoiser.leave.weight.dtype == torch.float32


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("name", "channels"), [("mnist-vae", 3), ("cifar10-vae", 1)])
def test_the_stated_memory_is_about_what_a_pass_takes(name, channels, dtype):
    denoiser, noisy = load_denoiser(Registry().load(name), CPU, dtype), discs(channels, 126, 126).clone()
    assert 0.4 < peak_bytes(denoiser, noisy) / (denoiser.bytes_per_pixel * 2 * 126 * 126) <= 1


def test_a_model_without_a_denoiser_gives_none():
    model = load_model(Path(__file__).parent / "fixtures" / "format-1")
    assert load_denoiser(Model(model.manifest.model_copy(update={"denoiser": None}), None), CPU) is None


@pytest.mark.parametrize("sides", [Sides(multiple=8, smallest=24), Sides(fixed=(8, 12)), Sides(fixed=(1, 3))])
def test_padding_and_tiling_give_each_pixel_its_own_value_and_level(sides):
    def network(noisy, sigma):
        size = noisy.shape[2:]
        assert size == sides.fixed if sides.fixed else min(size) >= 24 and size[0] % 8 == size[1] % 8 == 0
        return noisy * sigma[:, None, None, None]

    random, sigma = torch.Generator().manual_seed(0), torch.tensor([0.5, 2.0])
    for height, width in [(1, 1), (8, 12), *torch.randint(1, 40, (12, 2), generator=random).tolist()]:
        noisy = torch.randn(2, 3, height, width, generator=random)
        found = at_any_size(network, sides, noisy, sigma)
        torch.testing.assert_close(found, noisy * sigma[:, None, None, None])
