"""A U-Net's layer in single precision on a CPU: packs its weight, and sizes the work of its kernel."""

import torch
from torch import Tensor

from genrecon.kernels import team
from genrecon.kernels.convolution import FILTER, ROWS, convolve, resample
from genrecon.kernels.simd import LANES
from genrecon.priors.fused.layer import Layer

# What a thread takes at a time. More would fall out of the cache, and fewer read the weights too often.
TILES, PIXELS = 2 * ROWS, 8 * ROWS


class CpuLayer(Layer):
    ALIGNED = LANES

    def _packed(self, weight: Tensor) -> Tensor:
        if self._taps == 9:
            both = torch.kron(weight.new_tensor(FILTER), weight.new_tensor(FILTER))
            weight = (both @ weight[0].transpose(0, 1).flatten(1)).view(len(both), weight.shape[1], -1)
        return weight.reshape(len(weight), weight.shape[1] // LANES, LANES, -1).mT.contiguous()

    def _launch(self, source: Tensor, gain: Tensor | None, others: list[Tensor | None]) -> None:
        threads, points = torch.get_num_threads(), len(self._weight)
        kernel, piece, read = (convolve, TILES, points) if self._taps == 9 else (resample, PIXELS, 1)
        inputs = source.new_empty(threads, piece, read, source.shape[2] * source.shape[4])
        outputs = source.new_empty(threads, piece, points, len(self._bias))
        gain = gain if gain is None else gain.contiguous()
        team.launch(kernel, threads, source, self._weight, self._bias, gain, *others, inputs, outputs)
