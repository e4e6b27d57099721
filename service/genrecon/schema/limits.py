"""The limits of a service. Each field is also an option of `genrecon serve` and `genrecon api`.

The command line reads this file to build its options, so it imports nothing heavy at the top.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genrecon.schema.manifest import Manifest
    from genrecon.schema.request import Request

MIB = 2**20
HOUR = 3600


def _limit(default: int, meaning: str) -> int:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = _limit(32 * MIB, "Bytes in a JSON body.")
    max_json_depth: int = _limit(16, "Nesting of a JSON body.")
    max_json_values: int = _limit(2_000_000, "Values in a JSON body; a list counts 30 more, base64 one.")
    max_images: int = _limit(10_000, "Images in a job.")
    max_measurements: int = _limit(65_536, "Measurements of an image.")
    max_matrix_entries: int = _limit(100_000_000, "m × n of an operator that is held as a matrix.")
    max_steps: int = _limit(1_000_000, "Steps of a chain.")
    max_work: int = _limit(100_000_000, "Images × chains × steps × the gradients that a step takes.")
    max_result_bytes: int = _limit(256 * MIB, "Bytes in a result, the stored draws included.")
    max_upload_bytes: int = _limit(256 * MIB, "Bytes in an uploaded matrix.")
    max_matrices: int = _limit(256, "Uploaded matrices of one API key.")
    max_queue: int = _limit(10_000, "Jobs that are queued or running.")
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


def work(request: "Request", manifest: "Manifest") -> float:
    """Gradients of the generator that the job takes."""
    sampler = request.sampler
    return len(request.measurements) * sampler.chains * sampler.steps * sampler.cost(manifest.latent)


def result_bytes(request: "Request", manifest: "Manifest") -> int:
    """About how large the stored result will be."""
    sampler = request.sampler
    chain = 4 * sampler.draws * (manifest.latent + 2) + 100
    return 4096 + len(request.measurements) * (sampler.chains * chain + 16 * manifest.pixels + 400)


def check(request: "Request", manifest: "Manifest", limits: Limits) -> None:
    """Raise `InputError` unless the request suits the model and is within the limits. Builds nothing."""
    images, m = request.measurements.shape
    limits.require("max_images", images, "measurements: the number of images", "split them over several jobs")
    limits.require("max_measurements", m, "measurements: m", "send one vector for each image")
    if request.sensing.is_dense(manifest.shape):
        what = f"sensing: m × n = {m} × {manifest.pixels}"
        limits.require("max_matrix_entries", m * manifest.pixels, what, "use fewer measurements")
    limits.require("max_steps", request.sampler.steps, "sampler.steps", "take fewer steps")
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
    request.check(manifest)
