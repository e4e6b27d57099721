"""Replays chunks of sampling and calls of the solver as CUDA graphs, for a ladder of batch sizes."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor

from genrecon.engine.chunk import Running, Setup
from genrecon.engine.device import is_out_of_memory, require_alive
from genrecon.inverse.basis import DenseBasis, Projection, Segments
from genrecon.priors.learning import Capture
from genrecon.samplers.parts.core import tree_map

Steps = Callable[[Projection, Setup, Running, Tensor], tuple[Running, Tensor]]

# A structured operator joins a graph as a matrix if that has at most this many entries.
LARGEST_DENSIFIED = 2**22
# Work on more pixels than this takes longer than its launches.
MOST_REPLAYED_PIXELS = 2**19
# How many kinds of work are remembered, to see which come again.
MOST_SEEN = 1024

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
        # `torch.cuda.graph` would also empty the allocator's cache, which takes longer than a capture.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            # Other threads go on preparing operators meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                outputs = function()
            finally:
                graph.capture_end()
        self._live.add(graph)

        def replay() -> Any:
            graph.replay()
            return outputs

        return replay


class Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], Any]
    nbytes: int


class Graphs:
    """The graphs used last, up to `most` of them and `most_bytes` in their inputs and outputs.

    A graph of sampling reads its operators through a table of addresses, so new jobs need no new capture.
    A graph of the solver serves one operator.
    """

    def __init__(self, capture: Capture, most_bytes: int = 2**29, most: int = 256) -> None:
        self._capture, self._most_bytes, self._most = capture, most_bytes, most
        self._graphs: OrderedDict[Hashable, Graph] = OrderedDict()
        self._seen: OrderedDict[Hashable, None] = OrderedDict()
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

        replayed: tuple[Running, Tensor] | None = self._replayed(kind, width, arguments, bound)
        return replayed

    def repeat(
        self,
        kind: Hashable,
        rows: int,
        pixels: int,
        function: Callable[..., Any],
        arguments: Callable[[], tuple[Tensor, ...]],
    ) -> Any:
        """The function's result, or None if the caller has to run it without a graph.

        A capture costs as much as several runs, so it waits until the same work comes again. Each of the
        arguments' `rows` stands for that many `pixels`.
        """
        if rows * pixels > MOST_REPLAYED_PIXELS:
            return None
        key = kind, rung(rows)
        seen, self._seen[key] = key in self._seen, None
        self._seen.move_to_end(key)
        if len(self._seen) > MOST_SEEN:
            self._seen.popitem(last=False)
        return self._replayed(kind, None, arguments, partial(partial, function)) if seen else None

    def own(self, kind: Hashable, device: torch.device, function: Callable[[], Any]) -> Callable[[], Any]:
        """A graph that the caller keeps, or else the function itself."""
        try:
            return function if kind in self.failed else self._capture(function)
        except Exception as error:
            self._give_up(kind, error, device)
            return function

    def _replayed(
        self,
        kind: Hashable,
        shape: Hashable,
        arguments: Callable[[], Any],
        bound: Callable[..., Callable[[], Any]],
    ) -> Any:
        """`bound` makes the function to capture from static copies of the arguments."""
        if kind in self.failed:
            return None
        tree = arguments()
        given = _tensors(tree)
        rows = len(given[0])
        key = (kind, rung(rows), shape)
        try:
            if key not in self._graphs:
                static: Any = tree_map(lambda tensor: tensor.new_zeros(rung(rows), *tensor.shape[1:]), tree)
                _fill(_tensors(static), given)
                self._graphs[key] = self._proven(bound(*static), _tensors(static), rows)
                while self.count > 1 and (self.count > self._most or self.nbytes > self._most_bytes):
                    self._graphs.popitem(last=False)
        except Exception as error:
            self._give_up(kind, error, given[0].device)
            return None
        self._graphs.move_to_end(key)
        graph = self._graphs[key]
        _fill(graph.inputs, given)
        return tree_map(
            lambda leaf: leaf[:rows].clone() if isinstance(leaf, Tensor) else leaf, graph.replay()
        )

    def _give_up(self, kind: Hashable, error: Exception, device: torch.device) -> None:
        require_alive(device)
        if is_out_of_memory(error):
            raise error
        log.warning("No CUDA graph for %s; it runs step by step, more slowly", kind, exc_info=error)
        self.failed[kind] = str(error)

    def _proven(self, function: Callable[[], Any], inputs: list[Tensor], rows: int) -> Graph:
        """A graph whose replay has given the same as the plain function."""
        wanted = _tensors(function())
        replay = self._capture(function)
        self.captures += 1
        outputs = _tensors(replay())
        for got, right in zip(outputs, wanted, strict=True):
            if not torch.allclose(got[:rows].float(), right[:rows].float(), 1e-2, 1e-3, equal_nan=True):
                raise RuntimeError("the graph's result differs from that of plain launches")
        return Graph(inputs, replay, sum(tensor.nbytes for tensor in (*inputs, *outputs)))


def _tensors(tree: Any) -> list[Tensor]:
    leaves: list[object] = []
    tree_map(leaves.append, tree)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _fill(static: list[Tensor], given: list[Tensor]) -> None:
    """Padding rows are zeroed: a stale row of the table would point at a freed operator."""
    rows = len(given[0])
    if rows < len(static[0]):
        torch._foreach_zero_([tensor[rows:] for tensor in static])
    torch._foreach_copy_([tensor[:rows] for tensor in static], given)
