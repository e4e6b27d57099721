"""Chooses the device, sizes the work for it, and tells its failures apart."""

import ctypes
import os
import platform
from dataclasses import dataclass

import torch

from genrecon.engine.outcome import FatalDeviceError
from genrecon.schema.base import InputError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"device: {name!r} is not one of auto, cpu, cuda and cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device: {name} was asked for, but torch finds {torch.cuda.device_count()} CUDA devices; "
            "check the driver and the container's GPU access, or choose cpu"
        )
    return torch.device("cuda", int(index or 0))


@dataclass(frozen=True)
class Sizes:
    """Fixed for a device, so that a job's company does not change how its random numbers are drawn."""

    rows: int  # chains in one batch
    wave: int  # chains of one job that start together
    chunk: int  # gradients between two looks at the batch
    refined_pixels: int  # in one slice of refinement
    memory: int  # bytes for admitted jobs; a quarter as much again is for cached operators

    @classmethod
    def of(cls, device: torch.device, rows: int | None, memory: int | None) -> "Sizes":
        if device.type == "cuda":
            rows, total = rows or 2048, torch.cuda.get_device_properties(device).total_memory
            return cls(rows, min(rows, 512), 25, 2**19, memory or total // 4)
        rows, total = rows or 64, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return cls(rows, min(rows, 32), 10, 2**13, memory or min(total // 8, 2**31))


def prepare(device: torch.device) -> None:
    """Process-wide settings that the engine's results or speed depend on."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # Accept steps need true single precision, and exact repeats need deterministic convolutions.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.deterministic = True
    elif platform.libc_ver()[0] == "glibc":
        # By default glibc hands large blocks back to the kernel, so every step would fault them in again.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def require_alive(device: torch.device) -> None:
    """A fatal CUDA error is sticky: every later call reports it again."""
    if device.type == "cuda":
        try:
            torch.cuda.synchronize(device)
        except RuntimeError as error:
            raise FatalDeviceError(str(error)) from error
