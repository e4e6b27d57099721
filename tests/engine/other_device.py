"""A second device on a CPU, so that a tensor left on the wrong device raises as it would under CUDA.

Its tensors report the `meta` device and keep their values in a host tensor.
"""

import threading
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from genrecon.samplers.parts.core import tree_map

DEVICE, HOST = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
# CUDA lets these take host tensors too: as the source of a copy, or as indices.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
COPYING = {aten.copy_, aten._foreach_copy_}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        dense = values.layout == torch.strided
        place = {"strides": values.stride(), "storage_offset": values.storage_offset()} if dense else {}
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **place)
        tensor.host = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.host!r})"

    def tolist(self):
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class DeviceGenerator(torch.Generator):
    """Stands for `torch.Generator`, and remembers the device that it was asked for."""

    made = {}  # noqa: RUF012

    def __new__(cls, device=HOST):
        generator = super().__new__(cls)
        cls.made[generator._cdata] = torch.device(device)
        return generator

    def __init__(self, device=HOST):
        pass


def _mapped(function, value):
    return tree_map(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def _run(func, args, kwargs):
    tensors = []

    def unwrapped(tensor):
        tensors.append(tensor)
        return tensor.host if isinstance(tensor, OnDevice) else tensor

    on_host = _mapped(unwrapped, args)
    kwargs = {name: _mapped(unwrapped, value) for name, value in kwargs.items()}
    there = any(isinstance(tensor, OnDevice) for tensor in tensors)
    if there and func.overloadpacket not in COPYING:
        checked = [args[0], *args[2:3]] if func.overloadpacket in INDEXING else tensors
        for index, tensor in enumerate(checked):
            scalar = tensor.ndim == 0 and not (index == 0 and func._schema.is_mutable)
            if not isinstance(tensor, OnDevice) and not scalar:
                raise RuntimeError(f"{func} got a host tensor of {list(tensor.shape)} among device tensors")
    if kwargs.get("device") is not None:
        there, kwargs = torch.device(kwargs["device"]) == DEVICE, kwargs | {"device": HOST}
    generator = kwargs.get("generator")
    if generator is not None and (DeviceGenerator.made.get(generator._cdata) == DEVICE) != there:
        raise RuntimeError(f"{func} got a generator of another device")
    inputs = {id(tensor.host if isinstance(tensor, OnDevice) else tensor): tensor for tensor in tensors}

    def placed(leaf):
        if func._schema.is_mutable and id(leaf) in inputs:
            return inputs[id(leaf)]
        return OnDevice(leaf) if there else leaf

    # A wrapper has no lazy conjugate or negative bits, so the host tensor's own must be honoured here.
    exclude, keys = torch._C._SetExcludeDispatchKeyGuard, torch._C.DispatchKey
    with exclude(keys.Conjugate, False), exclude(keys.Negative, False):
        return _mapped(placed, func(*on_host, **kwargs))


class _Dispatch(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Nothing here is compiled, and importing the compiler takes seconds.

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These make a real `meta` tensor, with no values, before any dispatch."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return args[0].host.new_tensor(*args[1:], **kwargs).to(DEVICE)
        from_host = func in (torch.tensor, torch.as_tensor, torch.asarray) and not isinstance(
            args[0], OnDevice
        )
        if from_host and torch.device(kwargs.get("device") or HOST) == DEVICE:
            return func(*args, **kwargs | {"device": HOST}).to(DEVICE)
        return func(*args, **kwargs)


@contextmanager
def other_device():
    """Within it, and on the threads that start within it, `DEVICE` computes."""
    run = threading.Thread.run

    def run_within(thread):
        with _Constructors(), _Dispatch():
            run(thread)

    with (
        patch.object(threading.Thread, "run", run_within),
        patch.object(torch, "Generator", DeviceGenerator),
        _Constructors(),
        _Dispatch(),
    ):
        yield DEVICE
