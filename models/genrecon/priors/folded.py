"""A DCGAN's forward pass and its pull-back without autograd, with BatchNorm folded and channels last."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, pad

from genrecon.priors.networks import Dcgan, centre

PullBack = Callable[[Tensor], Tensor]


class Folded(NamedTuple):
    """A transposed convolution with the BatchNorm after it folded in."""

    weight: Tensor  # [in, out, k, k]
    bias: Tensor
    stride: int
    padding: int

    @property
    def geometry(self) -> tuple[int, int, int]:
        return self.weight.shape[2], self.stride, self.padding

    def to(self, device: torch.device, dtype: torch.dtype) -> "Folded":
        weight = self.weight.to(device, dtype).contiguous(memory_format=torch.channels_last)
        return self._replace(weight=weight, bias=self.bias.to(device, dtype))

    def forward(self, features: Tensor) -> Tensor:
        """[batch, H, W, in] -> [batch, H', W', out]."""
        image = features.permute(0, 3, 1, 2)
        return conv_transpose2d(image, self.weight, self.bias, self.stride, self.padding).permute(0, 2, 3, 1)

    def adjoint(self, grad: Tensor) -> Tensor:
        return conv2d(grad.permute(0, 3, 1, 2), self.weight, None, self.stride, self.padding).permute(
            0, 2, 3, 1
        )


def fold(network: Dcgan) -> list[Folded]:
    layers: list[Folded] = []
    for module in network.main:
        if isinstance(module, nn.ConvTranspose2d):
            weight = module.weight.detach()
            bias = weight.new_zeros(weight.shape[1]) if module.bias is None else module.bias.detach()
            layers.append(Folded(weight, bias, module.stride[0], int(module.padding[0])))
        elif isinstance(module, nn.BatchNorm2d):
            assert module.running_var is not None and module.running_mean is not None
            scale = module.weight.detach() * (module.running_var + module.eps).rsqrt()
            last = layers[-1]
            bias = (last.bias - module.running_mean) * scale + module.bias.detach()
            layers[-1] = last._replace(weight=last.weight * scale[:, None, None], bias=bias)
    return layers


def has_doublings(network: Dcgan) -> bool:
    """Whether the network is a 4 × 4 stem, then layers that double each side, then any head."""
    geometry = [layer.geometry for layer in fold(network)[:-1]]
    return len(geometry) > 1 and geometry[0] == (4, 1, 0) and set(geometry[1:]) == {(4, 2, 1)}


def relu_adjoint(grad: Tensor, output: Tensor) -> Tensor:
    masked: Tensor = torch.ops.aten.threshold_backward(grad, output, 0)
    return masked


class FoldedDcgan:
    """Runs the doublings as library convolutions. A subclass may replace `body`."""

    def __init__(self, network: Dcgan, device: torch.device, dtype: torch.dtype) -> None:
        stem, *self.doublings, self.head = (layer.to(device, dtype) for layer in fold(network))
        self.stem, self.stem_bias = stem.weight.permute(0, 2, 3, 1).flatten(1), stem.bias.repeat(16)
        self.shape, self.dtype = network.shape, dtype
        self.pointwise = self.head.geometry == (1, 1, 0)

    def __call__(self, latents: Tensor) -> tuple[Tensor, PullBack]:
        start = torch.addmm(self.stem_bias, latents.to(self.dtype), self.stem).relu_()
        features, body_back = self.body(start.view(len(latents), 4, 4, -1))
        mixing = self.head.weight[:, :, 0, 0]
        full = features @ mixing + self.head.bias if self.pointwise else self.head.forward(features)
        height, width = full.shape[1:3]
        rows, columns = centre(height, self.shape[1]), centre(width, self.shape[2])
        image = full[:, rows, columns].permute(0, 3, 1, 2).flatten(1).float().tanh()

        def pull_back(grad: Tensor) -> Tensor:
            grad = torch.ops.aten.tanh_backward(grad, image)
            scale = None
            if self.dtype == torch.float16:
                # Half precision has a narrow range, and the size of a gradient is the user's choice.
                scale = grad.abs().amax(1, keepdim=True).clamp(min=1e-30)
                grad = grad / scale
            grad = grad.to(self.dtype).view(-1, *self.shape).permute(0, 2, 3, 1)
            if (height, width) != self.shape[1:]:
                grad = pad(grad, (0, 0, columns.start, width - columns.stop, rows.start, height - rows.stop))
            grad = grad.contiguous() @ mixing.T if self.pointwise else self.head.adjoint(grad)
            grad = body_back(relu_adjoint(grad, features))
            grad = (grad.reshape(len(grad), -1) @ self.stem.T).float()
            return grad if scale is None else grad * scale

        return image, pull_back

    def body(self, features: Tensor) -> tuple[Tensor, PullBack]:
        """The doublings with their ReLUs, and a pull-back from before the last ReLU to before the stem's."""
        inputs = []
        for layer in self.doublings:
            inputs.append(features)
            features = layer.forward(features).relu_()

        def pull_back(grad: Tensor) -> Tensor:
            for layer, below in zip(self.doublings[::-1], inputs[::-1], strict=True):
                grad = relu_adjoint(layer.adjoint(grad), below)
            return grad

        return features, pull_back
