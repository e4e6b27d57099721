"""What the engine reports."""

from typing import NamedTuple

from genrecon.schema.result import Result


class JobError(Exception):
    """Why one job failed. `code` is `invalid`, `diverged`, `out_of_memory` or `crashed`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class FatalDeviceError(Exception):
    """The device cannot be used again by this process."""


class Outcome(NamedTuple):
    key: str
    result: Result | None = None
    error: JobError | None = None


class Progress(NamedTuple):
    fraction: float
    loss: float | None = None  # the lowest F among the job's running chains
