"""Works out a DCGAN's layout from the shapes in its state dict."""

import os
import re

from genrecon.priors.networks import Dcgan
from genrecon.schema.base import InputError
from genrecon.schema.manifest import DcganSpec, Layer
from genrecon.training.checkpoints import State, fill, heads, listed
from genrecon.training.reparametrised import plain_weights

_OTHERWISE = "import it as a torch.export archive, or from Python with genrecon.training.import_generator"
# The stride and padding that go with the last layer's kernel; a state dict records neither.
_HEADS = {4: (2, 1), 3: (1, 1), 1: (1, 0)}


def infer_dcgan(state: State, size: tuple[int, int] | None = None, *, sigmoid: bool = False) -> Dcgan:
    """The network of a `Sequential` of (ConvTranspose2d, BatchNorm2d, ReLU) that ends in a layer and tanh."""
    state = plain_weights(state)
    prefix = os.path.commonprefix([re.sub(r"\d+\.\w+$", "", name) for name in state])  # noqa: RUF071
    prefix = prefix[: prefix.rfind(".") + 1]
    state = {name.removeprefix(prefix): value for name, value in state.items()}
    if not all(re.fullmatch(r"\d+\.\w+", name) for name in state):
        raise InputError(
            f"this is not a DCGAN alone: its parts are {listed(prefix + p for p in heads(state))}."
            f" If one of them is a DCGAN, name it with --key; else {_OTHERWISE}"
        )
    places = sorted(int(name.split(".")[0]) for name, value in state.items() if value.ndim == 4)
    if len(places) < 2 or places != list(range(0, 3 * len(places), 3)):
        raise InputError(
            "this is not a DCGAN generator, whose layers go convolution, BatchNorm, ReLU in turn"
            f" (it has {listed(prefix + name for name in state)}); {_OTHERWISE}"
        )
    layers: list[Layer] = []
    for place in places:
        name = f"{place}.weight"
        inputs, outputs, kernel, across = state[name].shape
        last = place == places[-1]
        if last and kernel % 2 and inputs != layers[-1].channels == outputs:
            # An ordinary convolution of stride 1 is a transposed one with its kernel turned over.
            state[name] = state[name].transpose(0, 1).flip(2, 3)
            inputs, outputs = outputs, inputs
        fits = kernel == across and (kernel in _HEADS if last else kernel == 4)
        if not fits or (layers and inputs != layers[-1].channels):
            raise InputError(
                f"{prefix}{name} has shape {list(state[name].shape)}, which a DCGAN generator's layer does"
                f" not; {_OTHERWISE}"
            )
        stride, padding = _HEADS[kernel] if layers else (1, 0)
        bias = f"{place}.bias" in state
        layers.append(Layer(channels=outputs, kernel=kernel, stride=stride, padding=padding, bias=bias))
    side, head = DcganSpec(layers=tuple(layers)).side, layers[-1]
    if size is None and (side, head.channels, head.kernel) == (32, 1, 1):
        raise InputError(
            "this layout is used both whole and cut to MNIST's size; give --size 32 or --size 28"
        )
    if size is not None and max(size) > side:
        raise InputError(f"this generator makes {side} × {side} pixels; --size can only cut that down")
    if sigmoid:
        # 2 sigmoid(x) - 1 = tanh(x / 2)
        state |= {name: value / 2 for name, value in state.items() if name.startswith(f"{places[-1]}.")}
    network = Dcgan(len(state["0.weight"]), layers, (head.channels, *(size or (side, side))))
    fill(network.main, state)
    return network
