"""What the client raises, beside `InputError` for a request that it can tell is wrong."""

from genrecon.schema.base import InputError
from genrecon.schema.job import Job, Problem
from genrecon.schema.result import Result


class ClientError(Exception):
    """The root of the client's errors."""


class Unavailable(ClientError):
    """The server could not be reached, or stayed busy, for as long as the client kept trying."""


class ApiError(ClientError):
    """The server answered with an error."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return self.problem.detail


class Refused(ApiError, InputError):
    """The request is wrong, or over one of the server's limits."""


class Unauthorized(ApiError):
    """The API key is missing or wrong."""


class NotFound(ApiError):
    """There is no such job or matrix for this key, or it has expired."""


class _JobError(ClientError):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job


class JobFailed(_JobError):
    def __str__(self) -> str:
        return f"job {self.job.id} failed: {self.job.error}"


class JobCanceled(_JobError):
    def __str__(self) -> str:
        return f"job {self.job.id} was canceled; submit it again, with a new idempotency_key if you gave one"


class WaitTimeout(_JobError, TimeoutError):
    """The job goes on, and can be waited for again."""

    def __str__(self) -> str:
        return f"job {self.job.id} is still {self.job.status}; wait for it again, or cancel it"


class OperatorMismatch(ClientError):
    """The server used another A than the one built here. `result` holds what it returned."""

    def __init__(self, expected: str, result: Result) -> None:
        super().__init__(expected, result)
        self.expected, self.result = expected, result

    def __str__(self) -> str:
        return (
            f"the server's operator ({self.result.summary.resolved.operator_fingerprint}) is not the one "
            f"built here ({self.expected}); check the sensor's shape, or send sensor.matrix() as the sensing"
        )
