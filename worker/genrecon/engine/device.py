"""Chooses the device, sizes the work for it, and tells its failures apart."""

import ctypes
import logging
import os
import platform
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from genrecon.engine.outcome import FatalDeviceError
from genrecon.schema.base import InputError

log = logging.getLogger(__name__)

REMEDY = (
    "PyTorch's default wheels need NVIDIA's driver 580 or later and a card from Turing on; for an older one "
    "install torch from https://download.pytorch.org/whl/cu126. In a container, check the NVIDIA Container "
    "Toolkit and the GPU's reservation. Or choose cpu"
)
# What PyTorch's allocators, the CUDA runtime and its libraries say when memory runs out.
NO_MEMORY = re.compile(r"can't allocate memory|bad_alloc|out of memory|ALLOC(ATION)?_FAILED")
# Compiled convolutions and FFT plans are cached for each shape, by default without a useful bound.
CACHED_CONVOLUTIONS, CACHED_FFT_PLANS = 128, 512


def choose_device(name: str) -> torch.device:
    """A device that has run real kernels. `auto` falls back to the CPU, and says why if there is a GPU."""
    if name == "auto":
        try:
            return choose_device("cuda" if torch.cuda.device_count() else "cpu")
        except InputError as error:
            log.warning("Using the CPU: %s", error)
            return torch.device("cpu")
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"device: {name!r} is not one of auto, cpu, cuda and cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        found = f"torch finds {torch.cuda.device_count()} CUDA devices"
        raise InputError(f"device: {name} was asked for, but {found}. {REMEDY}")
    device = torch.device("cuda", int(index or 0))
    try:
        check_kernels(device)
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).partition("\n")[0]
        remedy = "Free some of its memory" if is_out_of_memory(error) else REMEDY
        raise InputError(f"device: {name} cannot run PyTorch's kernels ({cause}). {remedy}") from error
    return device


def check_kernels(device: torch.device) -> None:
    """Raise `RuntimeError` unless a kernel of each library that the solvers use agrees with the CPU's."""
    x = torch.randn(8, 8, 8, 8, generator=torch.Generator().manual_seed(0))
    kernels: dict[str, Callable[[Tensor], Tensor]] = {
        "elementwise": torch.tanh,
        "matrix product": lambda x: x @ x,
        "convolution": lambda x: torch.conv2d(x, x, padding=4),
        "Fourier transform": torch.fft.fft2,
        "linear solve": lambda x: torch.linalg.solve(x @ x.mT + torch.eye(8, device=x.device), x),
    }
    for name, kernel in kernels.items():
        wanted = kernel(x)
        if not (kernel(x.to(device)).cpu() - wanted).norm() <= 1e-2 * wanted.norm():
            raise RuntimeError(f"its {name} differs from the CPU's")


@dataclass(frozen=True)
class Sizes:
    """Fixed for a device, so that a job's company does not change how its random numbers are drawn."""

    device: torch.device
    rows: int  # chains in one batch
    wave: int  # chains of one job that start together
    chunk: int  # gradients between two looks at the batch
    refined_pixels: int  # in one slice of refinement
    batch_pixels: int  # of the images that share a call of the denoiser
    tile_pixels: int  # of one call, past which an image is tiled
    memory: int  # bytes for admitted jobs; a quarter as much again is for cached operators

    @classmethod
    def of(cls, device: torch.device, rows: int | None, memory: int | None) -> "Sizes":
        if device.type == "cuda":
            rows, total = rows or 2048, torch.cuda.get_device_properties(device).total_memory
            return cls(device, rows, min(rows, 512), 25, 2**19, 2**21, 2**22, memory or total // 4)
        rows, total = rows or 64, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return cls(device, rows, min(rows, 32), 10, 2**13, 2**17, 544**2, memory or min(total // 3, 2**33))


def prepare(device: torch.device, on_compiled: Callable[[], object]) -> None:
    """Process-wide settings that the engine's results, speed or memory depend on."""
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(CACHED_CONVOLUTIONS))
    if device.type == "cuda":
        import triton

        triton.knobs.runtime.jit_post_compile_hook = lambda **_: on_compiled()
        torch.cuda.set_device(device)
        # Accept steps need true single precision, and exact repeats need deterministic convolutions.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.deterministic = True
    elif platform.libc_ver()[0] == "glibc":
        # By default glibc hands large blocks back to the kernel, so every step would fault them in again.
        trim_threshold, mmap_threshold = -1, -3
        # The second size holds a tile's features in single precision. glibc before 2.35 ignores it.
        for size in (2**25, 40 * 2**20):
            ctypes.CDLL(None).mallopt(mmap_threshold, size)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)


def bound_fft_plans(device: torch.device, drop_graphs: Callable[[], None]) -> None:
    """A CUDA graph reads the tables of its FFT plans, so it must not outlive them."""
    if device.type == "cuda":
        plans = torch.backends.cuda.cufft_plan_cache[device.index]
        if plans.size > CACHED_FFT_PLANS:
            drop_graphs()
            plans.clear()


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(NO_MEMORY.search(str(error)))


def require_alive(device: torch.device) -> None:
    """A fatal CUDA error is sticky: every later call reports it again."""
    if device.type == "cuda":
        try:
            torch.cuda.synchronize(device)
        except RuntimeError as error:
            raise FatalDeviceError(str(error)) from error
