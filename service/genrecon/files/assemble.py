"""The request that a file of measurements and an operator's files make together."""

from dataclasses import replace

from genrecon.files import natural
from genrecon.files.arrays import Stored
from genrecon.files.images import is_in_own_units, own_shape
from genrecon.files.measurements import flattened, summary
from genrecon.files.operator_files import Operator, Say
from genrecon.files.source import Orientation, times
from genrecon.schema.arrays import Upload
from genrecon.schema.base import InputError, Shape
from genrecon.schema.request import SMALLEST_SIDE, Request
from genrecon.schema.sensing import Blockwise, Fourier, Hadamard, padded


def assemble(
    y: Stored, operator: Operator, generated: Shape | None, images_in: Orientation | None
) -> tuple[Request, list[Upload]]:
    """The request and the arrays that it names. `generated` is the shape of the model's generator, if any."""
    kind = operator.sensing["kind"]
    y = natural.as_complex(y) if kind == "fourier" else natural.line_integrals(y) if kind == "radon" else y
    shape = operator.described().shape or _shape(y, operator, generated)
    if kind == "fourier" and "mask" not in operator.sensing and "mask" not in operator.arrays:
        if (mask := natural.sampled(y, shape)) is None:
            raise InputError(f"--mask: give this file, or y as a zero-filled k-space of {times(shape[1:])}")
        zeros = Stored(y.source, mask, ["the mask, as k-space's zeros give it"], y.name)
        operator = replace(operator, arrays=operator.arrays | {"mask": zeros})
    plan, uploads = operator.complete(shape, generated)
    spec, pixel_range = plan.sensing, plan.pixel_range
    if isinstance(spec, Hadamard) and images_in is None:
        y, spec = natural.coefficient_table(y, spec, shape)
    y = natural.in_image_units(y, spec, shape, pixel_range)
    whole = len(uploads) == len(spec.uploads())
    y = flattened(y, natural.expected(spec, shape, uploads if whole else []), images_in)
    if isinstance(spec, Fourier) and whole and "centered" not in spec.model_fields_set:
        spec = spec.model_copy(update={"centered": natural.is_centered(y.array, uploads[0])})
        y = y.changed(y.values, natural.zero_frequency(spec))
    operator.say(summary(y))
    if y.picture and not is_in_own_units(y.picture, pixel_range) and natural.is_like_x(y, spec, shape):
        note_dimness(y, operator.say)
    return plan.model_copy(update={"sensing": spec}).on(y.array), uploads


def note_dimness(stored: Stored, say: Say) -> None:
    if stored.picture and (note := stored.picture.dimness("--pixel-range")):
        say(f"note: {stored.source.path}: {note}")


def _shape(y: Stored, operator: Operator, generated: Shape | None) -> Shape:
    """Of x, when no option gives it: a generator's own, or what the shapes of the files imply."""
    spec = operator.described().sensing
    assert isinstance(spec, Blockwise)
    if spec.block is not None and len(y.sides) == 3:
        _, height, width = spec.block_shape((1, 1, 1))
        shape: Shape | None = (generated[0] if generated else 1, y.sides[0] * height, y.sides[1] * width)
    elif generated is not None:
        return generated
    else:
        shape = None if spec.block is not None else _implied(y, operator)
    if shape is None:
        model = operator.fields["model"]
        raise InputError(f"--shape: {model} has no size of its own and the files show none; give C H W")
    operator.say(f"The files show an image of {times(shape)}; --shape sets another")
    return shape


def _implied(y: Stored, operator: Operator) -> Shape | None:
    sensing, shown = operator.sensing, operator.shape(y.sides)
    if shown is not None:
        # One plane of a mask serves all three colours.
        colour = sensing["kind"] == "mask" and y.sides[-3:] in [(3, *shown[1:]), (*shown[1:], 3)]
        return (3, *shown[1:]) if colour else shown
    if (
        sensing["kind"] == "radon"
        and isinstance(angles := sensing["angles"], list)
        and len(angles) in y.sides
    ):
        others = list(y.sides)
        others.remove(len(angles))
        bins = [side for side in others if side >= SMALLEST_SIDE]
        return (y.picture.shape[0] if y.picture else 1, bins[-1], bins[-1]) if bins else None
    step = sensing.get("factor", sensing.get("stride", 1))
    if sensing["kind"] in ("downsample", "convolution", "fourier", "hadamard") and isinstance(step, int):
        own = own_shape(y)
        if own and (sensing["kind"] != "hadamard" or own[1] == own[2] == padded(own[1])):
            return own[0], own[1] * step, own[2] * step
    return None
