"""The limits of a service. Each field is also an option of `genrecon serve` and `genrecon api`.

The command line reads this file to build its options, so it imports nothing heavy at the top.
"""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from genrecon.schema.effort import EFFORTS

if TYPE_CHECKING:
    from genrecon.schema.manifest import Manifest
    from genrecon.schema.request import Request

MIB = 2**20
HOUR = 3600


def _limit(default: int, meaning: str) -> int:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = _limit(256 * MIB, "Bytes in a request's body.")
    max_json_depth: int = _limit(16, "Nesting of a JSON body.")
    max_json_values: int = _limit(2_000_000, "Values in a JSON body; a list counts 30 more, base64 one.")
    max_images: int = _limit(10_000, "Images in a job.")
    max_measurements: int = _limit(3 * 2560 * 2560, "Measurements of an image.")
    max_pixels: int = _limit(2560 * 2560, "H × W of an image.")
    max_matrix_entries: int = _limit(100_000_000, "m × n of an operator that is held as a matrix.")
    max_steps: int = _limit(1_000_000, "Steps of a chain.")
    max_work: int = _limit(100_000_000, "Images × chains × steps × the gradients that a step takes.")
    max_result_bytes: int = _limit(1024 * MIB, "Bytes in a result, the stored draws included.")
    max_upload_bytes: int = _limit(256 * MIB, "Bytes in an uploaded array, unpacked.")
    max_matrices: int = _limit(256, "Uploaded arrays of one API key; unused ones make room.")
    max_queue: int = _limit(10_000, "Jobs that are queued or running.")
    key_share: int = _limit(
        50, "Percent that one of several keys may take of the room that the others leave."
    )
    max_downloads: int = _limit(32, "Large results that one API key may be downloading at once.")
    max_wait: int = _limit(300, "Seconds that Prefer: wait is honoured for.")
    min_free_disk: int = _limit(512 * MIB, "Bytes that must be free on Redis's disk for new work.")
    job_deadline: int = _limit(6 * HOUR, "Seconds from acceptance after which a job fails.")
    no_worker_timeout: int = _limit(600, "Seconds that jobs wait for a model that no worker holds.")
    result_ttl: int = _limit(24 * HOUR, "Seconds that an ended job and its result are kept.")
    matrix_ttl: int = _limit(7 * 24 * HOUR, "Seconds that a matrix is kept after its last use.")

    def exceeded(self, name: str, what: str, remedy: str) -> str:
        """The message for something that is over the limit `name`."""
        return f"{what}, over the limit of {getattr(self, name)} ({name}); {remedy}"

    def require(self, name: str, amount: float, what: str, remedy: str) -> None:
        """Raise `InputError` if `amount` is over the limit `name`."""
        from genrecon.schema.base import InputError

        if amount > getattr(self, name):
            raise InputError(self.exceeded(name, f"{what} is {amount:.0f}", remedy))


def latent_problems(request: "Request") -> int:
    """How many images a generator must explain: each block is one."""
    from genrecon.schema.sensing import Blockwise

    blocks = request.sensing.blocks(request.image_shape) if isinstance(request.sensing, Blockwise) else 1
    return len(request.measurements) * blocks


def work(request: "Request", manifest: "Manifest") -> float:
    """Gradients of a generator that the resolved request takes. Denoising 1,024 pixels counts as one."""
    sampler = request.sampler
    if sampler.name == "annealed-langevin":
        passes = EFFORTS[request.effort].passes(sampler.chains * sampler.steps)
        return len(request.measurements) * passes * math.prod(request.image_shape[1:]) / 1024
    return latent_problems(request) * sampler.chains * sampler.steps * sampler.cost(manifest.generated.latent)


def result_bytes(request: "Request", manifest: "Manifest") -> int:
    """About how large the stored result of a resolved request will be."""
    sampler, images, pixels = request.sampler, len(request.measurements), math.prod(request.image_shape)
    if sampler.name == "annealed-langevin":
        return 4096 + images * ((16 + 5 * sampler.chains) * pixels + 100 * sampler.chains + 400)
    chain = 4 * sampler.draws * (manifest.generated.latent + 2) + 100
    return 4096 + latent_problems(request) * sampler.chains * chain + images * (16 * pixels + 400)


def matrix_entries(request: "Request") -> int:
    """Of the dense matrix that a worker holds for a resolved request, apart from an uploaded one."""
    sensing, shape, m = request.sensing, request.image_shape, request.measurements.shape[1]
    if request.sampler.name == "annealed-langevin" or getattr(sensing, "block", None) is not None:
        return sensing.matrix_entries(shape, m)
    # A generator's chains work on an orthonormal basis of A's rows, which only these have without a matrix.
    whole = all(side & (side - 1) == 0 for side in shape[1:])
    if sensing.kind in ("mask", "downsample") or (sensing.kind == "hadamard" and whole):
        return 0
    return int(m * math.prod(shape))


def check(request: "Request", manifest: "Manifest", limits: Limits) -> None:
    """Raise `InputError` unless a resolved request suits the model and the limits. Builds nothing."""
    images, m = request.measurements.shape
    limits.require("max_images", images, "measurements: the number of images", "split them over several jobs")
    limits.require("max_measurements", m, "measurements: m", "send one vector for each image")
    limits.require("max_pixels", math.prod(request.image_shape[1:]), "shape: H × W", "send it in tiles")
    remedy = "use fewer measurements, or measure blocks with sensing.block"
    limits.require("max_matrix_entries", matrix_entries(request), "sensing: the matrix's m × n", remedy)
    limits.require("max_steps", request.sampler.steps, "sampler.steps", "take fewer steps")
    request.check(manifest)
    limits.require(
        "max_work",
        work(request, manifest),
        "sampler: images × chains × steps × gradients a step",
        "lower sampler.steps or sampler.chains, or split the images over several jobs",
    )
    limits.require(
        "max_result_bytes",
        result_bytes(request, manifest),
        "sampler: the size in bytes of the images and stored draws",
        "raise sampler.thin, lower sampler.chains, or split the images over several jobs",
    )
