"""Solvers in image space, for any operator and any denoiser. Each is resumable: see `steps`."""
