"""Replays chunks of sampling and passes of the denoiser as CUDA graphs, for a ladder of batch sizes."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from genrecon.engine.chunk import Running, Setup
from genrecon.engine.device import is_out_of_memory, require_alive
from genrecon.inverse.basis import DenseBasis, Projection, Segments
from genrecon.samplers.parts.core import tree_map

Steps = Callable[[Projection, Setup, Running, Tensor], tuple[Running, Tensor]]
# Given a function of no arguments, returns one that repeats its device work and returns the same tensors.
Capture = Callable[[Callable[[], Any]], Callable[[], Any]]

# A structured operator joins a graph as a matrix if that has at most this many entries.
LARGEST_DENSIFIED = 2**22
MOST_REPLAYED_PIXELS = 2**19

log = logging.getLogger(__name__)


def rung(rows: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ...: at most a third of a batch is padding."""
    power = 1 << (rows - 1).bit_length()
    return power * 3 // 4 if rows <= power * 3 // 4 else power


class CudaCapture:
    """Captures a function that has run once already: kernels compile and libraries start on a first run.

    Live graphs share one memory pool, which is safe because their outputs are copied out at once. They also
    share one stream, on which nothing else runs. So that stream's cuBLAS workspace lies in the pool, where
    it stays valid for the other graphs when PyTorch frees it with any one of them.
    """

    def __init__(self) -> None:
        self._live = WeakSet[torch.cuda.CUDAGraph]()

    def __call__(self, function: Callable[[], Any]) -> Callable[[], Any]:
        alive = list(self._live)  # Held, so that the pool outlasts the capture.
        if not alive:  # A pool ends with its last graph.
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            # Other threads go on preparing operators meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                outputs = function()
        finally:
            torch.cuda.set_stream(current)  # After a failed capture, PyTorch does not.
        self._live.add(graph)

        def replay() -> Any:
            graph.replay()
            return outputs

        return replay


class Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], tuple[Running, Tensor]]
    nbytes: int


class Graphs:
    """The graphs used last, up to `most` of them and `most_bytes` in their inputs and outputs.

    A graph reads its operators through a table of addresses, so new jobs need no new capture.
    """

    def __init__(self, capture: Capture, most_bytes: int = 2**29, most: int = 128) -> None:
        self._capture, self._most_bytes, self._most = capture, most_bytes, most
        self._graphs: OrderedDict[Hashable, Graph] = OrderedDict()
        self.failed: dict[Hashable, str] = {}
        """The kinds of work that run without a graph, and why."""
        self.captures = 0

    @property
    def count(self) -> int:
        return len(self._graphs)

    @property
    def nbytes(self) -> int:
        return sum(graph.nbytes for graph in self._graphs.values())

    def clear(self) -> None:
        self._graphs.clear()

    def run(
        self, kind: Hashable, steps: Steps, segments: Segments, reduced: bool, *inputs: Any
    ) -> tuple[Running, Tensor] | None:
        """The chunk's result, or None if the caller has to run it without a graph."""
        large = (not isinstance(b, DenseBasis) and b.rank * b.pixels > LARGEST_DENSIFIED for b, _ in segments)
        if any(large):
            return None
        width = inputs[0].data.target.shape[1]

        def arguments() -> Any:
            from genrecon.inverse import grouped_matmul

            return grouped_matmul.make_table(segments, reduced), *inputs

        def bound(table: Tensor, *static: Any) -> Callable[[], Any]:
            from genrecon.inverse import grouped_matmul

            projection = grouped_matmul.Tabled(table, segments[0][0].pixels, width, reduced)
            grouped_matmul.check(projection, segments)
            return partial(steps, projection, *static)

        replayed: tuple[Running, Tensor] | None = self._replayed(kind, width, inputs[2], arguments, bound)
        return replayed

    def denoise(
        self, kind: Hashable, denoiser: Callable[..., Tensor], noisy: Tensor, sigma: Tensor
    ) -> Tensor:
        """A pass over few pixels takes less time than its launches, so it is replayed."""
        replayed: Tensor | None = None
        if noisy[:, 0].numel() <= MOST_REPLAYED_PIXELS:
            bound = partial(partial, denoiser)
            replayed = self._replayed(kind, noisy.shape[1:], noisy, lambda: (noisy, sigma), bound)
        return denoiser(noisy, sigma) if replayed is None else replayed

    def _replayed(
        self,
        kind: Hashable,
        shape: Hashable,
        batch: Tensor,
        arguments: Callable[[], Any],
        bound: Callable[..., Callable[[], Any]],
    ) -> Any:
        """`bound` makes the function to capture from static copies of the arguments, which have `batch`'s
        rows.
        """
        if kind in self.failed:
            return None
        rows = len(batch)
        key = (kind, rung(rows), shape)
        try:
            tree = arguments()
            if key not in self._graphs:
                static: Any = tree_map(lambda tensor: tensor.new_zeros(rung(rows), *tensor.shape[1:]), tree)
                _fill(tree_leaves(static), tree_leaves(tree))
                self._graphs[key] = self._proven(bound(*static), tree_leaves(static), rows)
        except Exception as error:
            require_alive(batch.device)
            if is_out_of_memory(error):
                raise
            log.warning("No CUDA graph for %s; it runs step by step, more slowly", kind, exc_info=True)
            self.failed[kind] = str(error)
            return None
        self._graphs.move_to_end(key)
        while len(self._graphs) > 1 and (len(self._graphs) > self._most or self.nbytes > self._most_bytes):
            self._graphs.popitem(last=False)
        graph = self._graphs[key]
        _fill(graph.inputs, tree_leaves(tree))
        return tree_map(lambda tensor: tensor[:rows].clone(), graph.replay())

    def _proven(self, function: Callable[[], Any], inputs: list[Tensor], rows: int) -> Graph:
        """A graph whose replay has given the same as the plain function."""
        wanted = tree_leaves(function())
        replay = self._capture(function)
        self.captures += 1
        outputs = tree_leaves(replay())
        for got, right in zip(outputs, wanted, strict=True):
            if not torch.allclose(got[:rows].float(), right[:rows].float(), 1e-2, 1e-3, equal_nan=True):
                raise RuntimeError("the graph's result differs from that of plain launches")
        return Graph(inputs, replay, sum(tensor.nbytes for tensor in (*inputs, *outputs)))


def _fill(static: list[Tensor], given: list[Tensor]) -> None:
    """Padding rows are zeroed: a stale row of the table would point at a freed operator."""
    rows = len(given[0])
    if rows < len(static[0]):
        torch._foreach_zero_([tensor[rows:] for tensor in static])
    torch._foreach_copy_([tensor[:rows] for tensor in static], given)
