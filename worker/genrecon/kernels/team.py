"""Runs a Numba kernel on PyTorch's own OpenMP threads, and without the interpreter's lock.

Those threads spin for milliseconds after each operation, so any others would compete with them for the cores.
A kernel is a C function of one pointer, from which it takes its arrays.
"""

import ctypes
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numba import cfunc, types
from numba.np.numpy_support import carray
from torch import Tensor

from genrecon.kernels.simd import inlined, instruction

# Each array is described by its address and this many sides. Two counters come first.
_AXES, _COUNTERS = 5, 2

# PyTorch's OpenMP library, of any maker, has this entry. A build with no such library runs a kernel alone.
_PARALLEL = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def kernel(function: Callable[[Any], None]) -> Any:
    """Compiles it, or loads it from Numba's cache."""
    # The cache would notice a change to the kernel's own file only.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):x}"
    compiler = partial(cfunc, types.void(types.CPointer(types.intp)), error_model="numpy")
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # There is no folder to write in.
        return compiler()(function)


def launch(function: Any, threads: int, *tensors: Tensor | None) -> None:
    """The tensors are contiguous, in single precision. The kernel finds one that is None empty."""
    numbers = [0] * _COUNTERS
    for each in tensors:
        assert each is None or (each.is_cpu and each.is_contiguous() and each.dtype == torch.float32)
        shape = [0] * _AXES if each is None else [*[1] * (_AXES - each.ndim), *each.shape]
        numbers += [0 if each is None else each.data_ptr(), *shape]
    table = (ctypes.c_ssize_t * len(numbers))(*numbers)
    if _PARALLEL is None:
        function.ctypes(table)
    else:
        _PARALLEL(function.ctypes, table, threads, 0)


@inlined
def argument(table: Any, index: int) -> Any:
    """That tensor of `launch`, as an array of five axes. Those that it lacks come first."""
    at = _COUNTERS + (1 + _AXES) * index
    sides = table[at + 1], table[at + 2], table[at + 3], table[at + 4], table[at + 5]
    return carray(_pointer(table[at]), sides)


@inlined
def own_number(table: Any) -> Any:
    """A thread asks for this once."""
    return _count(table, 0)


@inlined
def next_piece(table: Any) -> Any:
    """Each piece of the work goes to one thread, so that a slower thread does fewer."""
    return _count(table, 1)


@instruction
def _count(typing: Any, table: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(values[0], values[1:]), values[1].type(1), "monotonic")

    return types.intp(table, types.intp), emit


@instruction
def _pointer(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(address), emit
