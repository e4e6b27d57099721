"""What the CPU's and the GPU's layers share.

The library's convolutions leave the bias, gain, residual and activation to kernels of their own, and each of
those takes about as long as a narrow convolution. A fused layer applies them before it stores its result.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import pad


class Features(NamedTuple):
    """[batch, H, W, C] each, before and after the activation."""

    plain: Tensor | None
    activated: Tensor | None


class Layer(ABC):
    """A 3 × 3 convolution, a halving or a doubling. Its weight is [phases, outputs, taps, inputs].

    A halving's two taps are two rows of its source, with two pixels side by side as the inputs. A doubling
    writes two rows, its phases, with two pixels side by side as the outputs.
    """

    # The kernel needs a multiple of this many channels.
    ALIGNED: ClassVar[int]

    def __init__(self, module: nn.Module) -> None:
        assert isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and module.bias is not None
        weight, bias = module.weight.detach(), module.bias.detach()
        if module.transposed:
            weight, bias = weight.permute(2, 3, 1, 0).reshape(2, -1, 1, len(weight)), bias.repeat(2)
        else:
            weight = weight.permute(0, 2, 3, 1).reshape(1, len(weight), 9 if module.stride[0] == 1 else 2, -1)
        self._phases, outputs, self._taps, _ = weight.shape
        self._shrink, unused = module.stride[0] // self._phases, -outputs % self.ALIGNED
        self._weight = self._packed(pad(weight, (0, 0, 0, 0, 0, unused)))
        self._bias, self.nbytes = pad(bias, (0, unused)), self._weight.nbytes

    def __call__(
        self,
        source: Tensor | None,
        gain: Tensor | None = None,
        skip: Tensor | None = None,
        plain: bool = True,
        activated: bool = True,
    ) -> Features:
        """(The convolution of `source` + the bias) · `gain` [batch, C] + `skip`."""
        assert source is not None
        count, height, width = len(source), source.shape[1] // self._shrink, source.shape[2] // self._shrink
        shape = count, self._phases * height, self._phases * width, len(self._bias) // self._phases
        made = [source.new_empty(shape) if wanted else None for wanted in (plain, activated)]
        written = [
            each if each is None else each.view(count, height, self._phases, width, -1)
            for each in (skip, *made)
        ]
        self._launch(source.view(count, height, self._shrink, width, -1), gain, written)
        return Features(*made)

    @abstractmethod
    def _packed(self, weight: Tensor) -> Tensor:
        """The weight as the kernel reads it."""

    @abstractmethod
    def _launch(self, source: Tensor, gain: Tensor | None, others: list[Tensor | None]) -> None:
        """`others` are the skip and the two results. All images are [batch, H, tap or phase, W, C]."""
