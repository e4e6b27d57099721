"""Numba kernels for a CPU, where the libraries have none or slower ones."""
