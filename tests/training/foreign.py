"""Other people's denoiser classes, made small and trained for a moment on drawn scenes."""

from functools import cache

import numpy as np
import torch

from genrecon.training.drawings import drawing


@cache
def scenes():
    """[N, 3, 32, 32] in [0, 1]."""
    random = np.random.default_rng(1)
    whole = torch.tensor(np.stack([drawing(random) for _ in range(8)])) / 255
    return whole.unfold(2, 32, 32).unfold(3, 32, 32).permute(0, 2, 3, 1, 4, 5).flatten(0, 2)


def trained(network, loss, steps, rate=4e-3):
    optimiser = torch.optim.Adam(network.parameters(), rate, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps))
        optimiser.zero_grad()
        loss(scenes()[torch.randint(len(scenes()), (8,))]).backward()
        optimiser.step()
    return network.eval().requires_grad_(False)


def drunet():
    from deepinv.models import DRUNet

    torch.manual_seed(0)
    network = DRUNet(1, 1, nc=(8, 8, 8, 8), nb=1, pretrained=None)

    def loss(clean):
        clean, sigma = clean[:, :1], 0.01 + 0.3 * torch.rand(len(clean), 1, 1, 1) ** 2
        return (network(clean + sigma * torch.randn_like(clean), sigma) - clean).abs().mean()

    return trained(network, loss, 200, 1e-2)


def dncnn():
    """Blind, and trained at the one level 0.1."""
    from deepinv.models import DnCNN

    torch.manual_seed(0)
    network = DnCNN(1, 1, depth=4, nf=12, pretrained=None)
    torch.nn.init.zeros_(network.out_conv.weight)

    def loss(clean):
        clean = clean[:, :1]
        return (network(clean + 0.1 * torch.randn_like(clean)) - clean).abs().mean()

    return trained(network, loss, 150, 1e-2)


def pipeline():
    """A DDPM of 16 × 16 pixels that predicts v."""
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    unet = UNet2DModel(
        16,
        1,
        1,
        block_out_channels=(16,),
        layers_per_block=1,
        norm_num_groups=1,
        mid_block_type=None,
        **blocks,
    )
    scheduler = DDPMScheduler(prediction_type="v_prediction")

    def loss(clean):
        clean = 2 * clean[:, :1, :16, :16] - 1
        noise, steps = torch.randn_like(clean), (500 * torch.rand(len(clean)) ** 2).long()
        made = unet(scheduler.add_noise(clean, noise, steps), steps).sample
        return (made - scheduler.get_velocity(clean, noise, steps)).square().mean()

    return DDPMPipeline(trained(unet, loss, 150, 1e-2), scheduler)
