"""Makes models that are a denoiser alone: by training, from any module, or from a diffusion pipeline."""
