"""The few operations that the array API standard lacks, for NumPy and for torch."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from array_api_compat import array_namespace

if TYPE_CHECKING:
    import torch

# A NumPy array or a torch tensor. An operator takes the kind that it holds.
Batch = Any

__all__ = ["Batch", "array_namespace", "gather", "scatter_add", "to_torch"]


def gather(values: Batch, index: Batch) -> Batch:
    """values[:, index]."""
    if isinstance(values, np.ndarray):
        return values[:, index]
    return values.gather(1, index.expand(len(values), -1))


def scatter_add(values: Batch, index: Batch, size: int) -> Batch:
    """The adjoint of `gather`: [rows, len(index)] -> [rows, size]."""
    if not isinstance(values, np.ndarray):
        # CUDA adds in any order, which shows in single precision and would spoil exact repeats.
        wide = (values.cdouble() if values.is_complex() else values.double()) if values.is_cuda else values
        return wide.new_zeros(len(wide), size).scatter_add_(1, index.expand_as(wide), wide).to(values.dtype)
    total = np.zeros((len(values), size), values.dtype)
    for row, addends in zip(total, values, strict=True):
        np.add.at(row, index, addends)
    return total


def to_torch(array: Any, device: "torch.device") -> "torch.Tensor":
    """A NumPy or SciPy CSR array on a device, in single precision."""
    import torch

    if not isinstance(array, np.ndarray):
        pointers, columns = (torch.tensor(part, dtype=torch.int32) for part in (array.indptr, array.indices))
        with warnings.catch_warnings(action="ignore"):  # torch calls its CSR format a beta
            values = torch.tensor(array.data, dtype=torch.float32)
            return torch.sparse_csr_tensor(pointers, columns, values, array.shape).to(device)
    dtype = {"f": torch.float32, "c": torch.complex64}.get(array.dtype.kind)
    return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=device)
