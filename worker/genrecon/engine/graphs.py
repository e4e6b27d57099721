"""Replays chunks as CUDA graphs, for a ladder of batch sizes."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from genrecon.engine.chunk import Running, Setup
from genrecon.engine.device import is_out_of_memory, require_alive
from genrecon.inverse.basis import DenseBasis, Projection, Segments
from genrecon.samplers.core import each

Steps = Callable[[Projection, Setup, Running, Tensor], tuple[Running, Tensor]]
# Given a function of no arguments, returns one that repeats its device work and returns the same tensors.
Capture = Callable[[Callable[[], Any]], Callable[[], Any]]

MOST_GRAPHS = 128
# A structured operator joins a graph as a matrix if that has at most this many entries.
LARGEST_DENSIFIED = 2**22

log = logging.getLogger(__name__)


def rung(rows: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ...: at most a third of a batch is padding."""
    power = 1 << (rows - 1).bit_length()
    return power * 3 // 4 if rows <= power * 3 // 4 else power


class CudaCapture:
    """All graphs share one memory pool, which is safe because their outputs are copied out at once."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, function: Callable[[], Any]) -> Callable[[], Any]:
        # Kernels compile and libraries allocate on their first run, which a capture does not allow.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            function()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # Other threads go on factoring operators meanwhile.
        with torch.cuda.graph(graph, self._pool, side, capture_error_mode="thread_local"):
            outputs = function()

        def replay() -> Any:
            graph.replay()
            return outputs

        return replay


class Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], tuple[Running, Tensor]]


class Graphs:
    """A graph reads its operators through a table of addresses, so new jobs need no new capture."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._graphs: OrderedDict[Hashable, Graph] = OrderedDict()
        self._failed: set[Hashable] = set()
        self.captures = 0

    def clear(self) -> None:
        self._graphs.clear()

    def run(
        self, kind: Hashable, steps: Steps, segments: Segments, reduced: bool, *inputs: Any
    ) -> tuple[Running, Tensor] | None:
        """The chunk's result, or None if the caller has to run it without a graph."""
        large = (not isinstance(b, DenseBasis) and b.rank * b.pixels > LARGEST_DENSIFIED for b, _ in segments)
        if kind in self._failed or any(large):
            return None
        rows, width = inputs[0].data.target.shape
        key = (kind, rung(rows), width)
        try:
            from genrecon.inverse import tabled

            tree = (tabled.make_table(segments, reduced), *inputs)
            if key not in self._graphs:
                static: Any = each(lambda tensor: tensor.new_zeros(rung(rows), *tensor.shape[1:]), tree)
                _fill(tree_leaves(static), tree_leaves(tree))
                projection = tabled.Tabled(static[0], segments[0][0].pixels, width, reduced)
                tabled.check(projection, segments)
                self._graphs[key] = Graph(
                    tree_leaves(static), self._capture(lambda: steps(projection, *static[1:]))
                )
                self.captures += 1
        except Exception as error:
            require_alive(inputs[0].steps.device)
            if is_out_of_memory(error):
                raise
            log.warning("No CUDA graph for %s; it runs step by step, more slowly", kind, exc_info=True)
            self._failed.add(kind)
            return None
        self._graphs.move_to_end(key)
        if len(self._graphs) > MOST_GRAPHS:
            self._graphs.popitem(last=False)
        graph = self._graphs[key]
        _fill(graph.inputs, tree_leaves(tree))
        return each(lambda tensor: tensor[:rows].clone(), graph.replay())


def _fill(static: list[Tensor], given: list[Tensor]) -> None:
    """Padding rows are zeroed: a stale row of the table would point at a freed operator."""
    rows = len(given[0])
    if rows < len(static[0]):
        torch._foreach_zero_([tensor[rows:] for tensor in static])
    torch._foreach_copy_([tensor[:rows] for tensor in static], given)
