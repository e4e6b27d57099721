"""The Python client: NumPy in and out, and no torch."""

from genrecon.client.client import Client, Submission
from genrecon.client.errors import (
    ApiError,
    ClientError,
    JobCanceled,
    JobFailed,
    NotFound,
    OperatorMismatch,
    Refused,
    Unauthorized,
    Unavailable,
    WaitTimeout,
)
from genrecon.client.latents import decode
from genrecon.client.sensor import Sensor
from genrecon.schema.base import InputError
from genrecon.schema.job import Job
from genrecon.schema.result import Result

__all__ = [
    "ApiError",
    "Client",
    "ClientError",
    "InputError",
    "Job",
    "JobCanceled",
    "JobFailed",
    "NotFound",
    "OperatorMismatch",
    "Refused",
    "Result",
    "Sensor",
    "Submission",
    "Unauthorized",
    "Unavailable",
    "WaitTimeout",
    "decode",
]
