"""Batched samplers and optimisers: tensors and an energy in, tensors out."""
