import pytest
import torch

from genrecon.training import crops
from genrecon.training.chance import Chance
from genrecon.training.specimens import specimens
from tests.parts import CPU


def test_plain_crops_are_windows_of_the_pictures_and_reach_every_corner():
    pictures = [torch.arange(30).byte().view(1, 5, 6), 100 + torch.arange(28).byte().view(1, 7, 4)]
    batches = crops.Crops(pictures, 4, drawn=0, augment=False, seed=0, device=CPU)
    found = ((batches(400, torch.Generator().manual_seed(0)) + 1) * 127.5).round().byte().flatten(1)
    windows = torch.cat([each[0].unfold(0, 4, 1).unfold(1, 4, 1).reshape(-1, 16) for each in pictures])
    assert torch.equal(found.unique(dim=0), windows.unique(dim=0))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 12])
def test_the_drawn_share_holds_in_any_batch(monkeypatch, count):
    monkeypatch.setattr(crops, "DRAWINGS", 3)
    grey = [torch.full((1, 16, 16), 77, dtype=torch.uint8)]
    batches = crops.Crops(grey, 8, drawn=0.4, augment=False, seed=0, device=CPU)
    random = torch.Generator().manual_seed(0)
    made = torch.cat([batches(count, random) for _ in range(360 // count)])
    assert ((made - grey[0][0, 0, 0] / 127.5 + 1).abs() > 1e-5).flatten(1).any(
        1
    ).float().mean() == pytest.approx(0.4, abs=0.07)


@pytest.mark.parametrize(("channels", "side"), [(1, 4), (3, 33)])
def test_varied_crops_and_specimens_are_finite_and_in_range(channels, side):
    chance = Chance(64, torch.Generator().manual_seed(0))
    scenes = specimens(chance, channels, side)
    for images in (scenes, crops._varied(scenes, chance)):
        assert images.shape == (64, channels, side, side) and images.abs().max() <= 1 + 1e-6
    assert scenes.std((1, 2, 3)).median() > 0.02
