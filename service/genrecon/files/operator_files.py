"""The files that stand where a request takes an array, and the request that they complete."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from genrecon.files import containers, operators
from genrecon.files.arrays import Stored, matching, read_array
from genrecon.files.images import own_shape
from genrecon.files.source import Source, counted
from genrecon.operators import array_id
from genrecon.operators.base import positions
from genrecon.schema.arrays import Upload
from genrecon.schema.base import InputError, Shape
from genrecon.schema.faults import validated
from genrecon.schema.request import Recipe, sensing_under
from genrecon.schema.sensing import Blockwise, Gaussian, Spec

Fields = dict[str, Any]
# Tells the user, a line at a time, what was read and what was assumed.
Say = Callable[[str], None]

# The kind of operator that a field implies, in order of precedence.
_KINDS = {
    "id": "matrix",
    "kernel": "convolution",
    "angles": "radon",
    "coils": "fourier",
    "factor": "downsample",
    "order": "hadamard",
    "mask": "mask",
}
# The arrays that each kind takes. If no option names the first, it may lie in the file of measurements.
_ARRAYS = {
    "matrix": ("id",),
    "convolution": ("kernel",),
    "radon": ("angles",),
    "fourier": ("mask", "coils"),
    "mask": ("mask", "indices"),
    "hadamard": (None, "indices"),
}
OPTIONS = {field: f"--{field}" for field in operators.USUAL_NAMES} | {"id": "--matrix"}


@dataclass(frozen=True)
class OperatorFiles:
    """`fields` are the request's; `sources` are the files that stand for some of its sensing fields."""

    fields: Fields
    sources: dict[str, Source]
    say: Say

    @property
    def paths(self) -> list[Path]:
        return [source.path for source in self.sources.values()]

    def read(self, y: Stored | None = None) -> "Operator":
        """Settles the kind of operator and loads its arrays."""
        sensing, sources = self.fields["sensing"], dict(self.sources)
        if (count := str(sensing.get("angles"))).isdecimal() and 0 < int(count) <= 2**16:
            sensing["angles"] = np.linspace(0, 180, int(count), endpoint=False).tolist()
        if "id" in sources and (sensing.get("kind", "matrix") != "matrix" or "seed" in sensing):
            raise InputError("--matrix is the whole operator; leave out --sensing and --matrix-seed")
        implied = next((kind for field, kind in _KINDS.items() if field in sensing), None)
        if (
            y is not None
            and y.values.dtype.kind == "c"
            and implied in (None, "mask")
            and "seed" not in sensing
        ):
            implied = "fourier"
        kind = str(sensing.setdefault("kind", implied or "gaussian"))
        if kind in ("gaussian", "bernoulli") and "seed" not in sensing:
            raise InputError("say what A is: --matrix-seed S, --matrix FILE or --sensing KIND")
        needed, *others = _ARRAYS.get(kind, (None,))
        for field in sources.keys() - {needed, *others}:
            raise InputError(f"{OPTIONS[field]} does not go with --sensing {kind}")
        if needed and not {needed, "indices", "seed"} & sensing.keys():
            if y is not None and _holds(y.source, needed):
                naming = {"variable": f"{OPTIONS[needed]} {y.source.path}:"}
                sources[needed] = replace(y.source, variable=None, options={**y.source.options, **naming})
            elif not (kind == "fourier" and y is not None):
                raise InputError(f"{OPTIONS[needed]}: the {kind} operator needs this file")
        arrays = {
            field: read_array(source, operators.USUAL_NAMES[field]) for field, source in sources.items()
        }
        if "angles" in arrays:
            angles = operators.as_angles(arrays.pop("angles"))
            self.say(angles.described(counted(len(angles.array), "angle")))
            sensing["angles"] = angles.array.tolist()
        return Operator(self.fields, arrays, self.say)


def _holds(source: Source, field: str) -> bool:
    if source.suffix not in containers.READERS:
        return False
    return bool(matching(list(containers.READERS[source.suffix](source)), operators.USUAL_NAMES[field]))


@dataclass(frozen=True)
class Operator:
    """A request's fields, and the arrays of its operator as their files hold them."""

    fields: Fields
    arrays: dict[str, Stored]
    say: Say

    @property
    def sensing(self) -> Fields:
        return dict(self.fields["sensing"])

    def described(self) -> Recipe:
        """The fields that decide how files are read, checked while a stand-in takes the operator's place."""
        blockwise = {name: self.sensing.get(name) for name in ("block", "joint_channels")}
        layout = self.sensing.get("layout", "chw")
        return validated(
            Recipe, self.fields | {"sensing": {"kind": "gaussian", "seed": 0, "layout": layout, **blockwise}}
        )

    def shape(self, counts: Sequence[int] = ()) -> Shape | None:
        """Of x, where a mask or a stack of patterns shows it. One of `counts` may be the stack's length."""
        for field, stored in self.arrays.items():
            if field in ("mask", "indices"):
                return own_shape(stored)
            if field == "id" and operators.is_stack(stored) and "block" not in self.sensing:
                first, last = (stored.sides[end] in counts for end in (0, -1))
                stack = stored.array.squeeze()
                return own_shape(
                    stored.changed(stack if first == last else stack[0] if first else stack[..., 0])
                )
        return None

    def complete(self, shape: Shape, generated: Shape | None) -> tuple[Recipe, list[Upload]]:
        """The request for images of `shape`, and its arrays. `generated` is the model's own shape."""
        sensing, uploads, blockwise = self.sensing, {}, self.described().sensing
        assert isinstance(blockwise, Gaussian)
        for field, stored in self.arrays.items():
            sensing.pop(field, None)
            what = None
            if field == "id":
                stored = self._matrix(stored, blockwise, shape, sensing)
                what = "a {} × {} matrix".format(*stored.values.shape)
            elif field == "kernel":
                stored = operators.as_kernel(stored, shape[0])
            elif field == "coils":
                stored = operators.as_coils(stored, shape)
            elif sensing["kind"] == "fourier":
                stored = operators.as_mask(stored, (1, *shape[1:]))
                stored = stored.changed(stored.array[0])
            elif sensing["kind"] == "mask" and (field == "mask" or operators.is_mask(stored)):
                stored = operators.as_mask(stored, shape, blockwise.layout)
                flat = stored.array.ravel()[positions(shape, blockwise.layout)]
                field, sensing["indices"] = "indices", np.flatnonzero(flat).tolist()
            elif field == "indices":
                stored = operators.as_indices(stored)
                sensing[field], what = stored.array.tolist(), counted(len(stored.array), "position")
            if field != "indices":
                with stored.source.naming():
                    uploads[field], sensing[field] = stored.values, array_id(stored.values)
            self.say(stored.described(what))
        sized = {} if shape == generated else {"shape": shape}
        plan = validated(Recipe, self.fields | sized | {"sensing": sensing})
        plan = plan.model_copy(update={"sensing": sensing_under(plan.sensing, generated)})
        return plan, [uploads[field] for field in plan.sensing.uploads() if field in uploads]

    def _matrix(self, stored: Stored, spec: Blockwise, shape: Shape, sensing: Fields) -> Stored:
        blocks = [
            spec.model_copy(update={"joint_channels": joint}).block_shape(shape) for joint in (False, True)
        ]
        matrix = operators.as_matrix(stored, blocks)
        if operators.is_stack(stored):
            unused = sensing.pop("layout", "chw") != "chw"
            return matrix.changed(
                matrix.values, "a stack fixes the pixels' places, so --layout is unused" * unused
            )
        if stored.source.suffix == ".mat" and "layout" not in sensing:
            self.say("note: x is taken row by row; for MATLAB's x(:) add --layout column-major")
        return matrix


def require_all(spec: Spec, uploads: list[Upload]) -> None:
    """A saved request names its arrays by id, which only a server can look up."""
    if len(uploads) < len(spec.uploads()):
        options = " and ".join(OPTIONS[field] for field in spec.uploads())
        raise InputError(f"the request names its arrays by their ids; give their files again with {options}")
