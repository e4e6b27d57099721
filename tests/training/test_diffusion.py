import json
from types import SimpleNamespace

import pytest
import torch

from genrecon.priors.hub import find_pipeline
from genrecon.schema.base import InputError
from genrecon.training.denoisers.diffusion import DiffusionDenoiser, import_pipeline
from genrecon.training.publish import Target

INDEX = {
    "_class_name": "DDPMPipeline",
    "unet": ["diffusers", "UNet2DModel"],
    "scheduler": ["diffusers", "DDPMScheduler"],
}


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["linear", "squaredcos_cap_v2"])
@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_the_denoiser_is_the_schedulers_own_estimate_of_the_image(prediction, schedule):
    from diffusers import DDPMScheduler

    def unet(sample, timestep):
        return SimpleNamespace(sample=(3 * sample + timestep / 20).sin())

    scheduler = DDPMScheduler(prediction_type=prediction, beta_schedule=schedule, clip_sample=False)
    denoiser = DiffusionDenoiser(unet, scheduler.alphas_cumprod, prediction)
    sample = torch.randn(1, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    for step in (0, 1, 37, 500):
        alpha = scheduler.alphas_cumprod[step].double()
        expected = scheduler.step(unet(sample, step).sample, step, sample).pred_original_sample
        found = denoiser(sample / alpha.sqrt(), (1 / alpha - 1).sqrt().float()[None])
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.mark.slow
def test_pipelines_that_are_no_denoiser_of_pixels_are_refused(tmp_path):
    from diffusers import DDPMScheduler, UNet2DModel

    assert find_pipeline(str(tmp_path)) is None
    (tmp_path / "model_index.json").write_text(json.dumps(INDEX | {"vqvae": ["diffusers", "VQModel"]}))
    with pytest.raises(InputError, match=r"vqvae; only a pipeline in pixel space"):
        find_pipeline(str(tmp_path))
    target = Target("mine", tmp_path / "models")
    with pytest.raises(InputError, match="cannot be opened"):
        import_pipeline(tmp_path, target, origin="it")
    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",), "norm_num_groups": 1}
    UNet2DModel(8, 4, 4, block_out_channels=(8,), num_class_embeds=10, **blocks).save_pretrained(tmp_path)
    DDPMScheduler().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no class label and 1 or 3 channels"):
        import_pipeline(tmp_path, target, origin="it")
