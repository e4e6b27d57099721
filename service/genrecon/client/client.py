"""Jobs on a server: submit, wait, fetch, cancel."""

import io
import math
import os
import re
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeVar, overload

import httpx
import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter, ValidationError

from genrecon.client.connection import Connection
from genrecon.client.errors import (
    ClientError,
    JobCanceled,
    JobFailed,
    NotFound,
    OperatorMismatch,
    WaitTimeout,
)
from genrecon.client.progress import progress_bar
from genrecon.client.sensor import Description, Sensor, describe
from genrecon.operators import array_id
from genrecon.schema.arrays import Array, Upload, write_upload
from genrecon.schema.base import InputError, Shape
from genrecon.schema.faults import validated
from genrecon.schema.job import Job, ModelInfo, SamplerInfo, StoredMatrix
from genrecon.schema.request import Request, sensing_under
from genrecon.schema.result import Result
from genrecon.schema.sensing import Layout

T = TypeVar("T")
Progress = bool | Callable[[Job], None]

_LONG_POLL, _BAR_POLL = 30.0, 0.25
_MODELS, _SAMPLERS = TypeAdapter(list[ModelInfo]), TypeAdapter(list[SamplerInfo])
_JOB, _JOBS, _MATRIX = TypeAdapter(Job), TypeAdapter(list[Job]), TypeAdapter(StoredMatrix)
_MATRICES = TypeAdapter(list[StoredMatrix])


@dataclass(frozen=True)
class Submission:
    """A job that the server has accepted."""

    client: "Client" = field(repr=False)
    id: str
    fingerprint: str | None = None
    """Of the operator, if it was built here."""

    def status(self) -> Job:
        return self.client.job(self.id)

    def cancel(self) -> Job:
        return self.client.cancel(self.id)

    def result(self, *, progress: Progress = False, timeout: float | None = None) -> Result:
        """As `Client.result`, and checks that the server used the operator that was built here."""
        result = self.client.result(self.id, progress=progress, timeout=timeout)
        if self.fingerprint not in (None, result.summary.resolved.operator_fingerprint):
            raise OperatorMismatch(self.fingerprint, result)
        return result


class Client:
    """`url` and `api_key` default to GENRECON_URL and GENRECON_API_KEY. Threads may share a client.

    A lost connection or a busy server is retried for `patience` seconds. A retry never makes a second job.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        patience: float = 60.0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        url = url or os.environ.get("GENRECON_URL") or "http://127.0.0.1:8000"
        self._connection = Connection(url, api_key or os.environ.get("GENRECON_API_KEY"), patience, transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def models(self) -> list[ModelInfo]:
        return self._ask(_MODELS, "GET", "/models")

    def model(self, name: str) -> ModelInfo:
        known = {model.name: model for model in self.models()}
        if name not in known:
            raise InputError(f"model: the server has no {name!r}; it has {', '.join(known) or 'none yet'}")
        return known[name]

    def samplers(self) -> list[SamplerInfo]:
        return self._ask(_SAMPLERS, "GET", "/samplers")

    def sensor(
        self,
        model: str,
        sensing: Description,
        m: int | None = None,
        *,
        shape: Shape | None = None,
        layout: Layout = "chw",
    ) -> Sensor:
        """The operator that takes m measurements of this model's images, or of images of `shape`."""
        own = self.model(model).shape
        if (shape := shape or own) is None:
            raise InputError(f"shape: {model} has no size of its own; give (channels, height, width)")
        spec, arrays = describe(sensing, layout)
        fields = sensing_under(spec, own).model_dump() | dict(zip(spec.uploads(), arrays, strict=False))
        return Sensor(fields, shape, m)

    def upload(self, matrix: Upload) -> str:
        """The id of a matrix, mask, kernel or stack of coil maps. It is sent only if the server lacks it."""
        with suppress(NotFound):
            return self._ask(_MATRIX, "GET", f"/matrices/{array_id(matrix)}").id
        headers = {"Content-Type": f"application/x-{'npy' if isinstance(matrix, np.ndarray) else 'npz'}"}
        return self._ask(_MATRIX, "POST", "/matrices", content=write_upload(matrix), headers=headers).id

    def matrices(self) -> list[StoredMatrix]:
        """This key's uploads."""
        return self._ask(_MATRICES, "GET", "/matrices")

    def submit(
        self,
        measurements: ArrayLike,
        *,
        model: str,
        sensing: Sensor | Description,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Submission:
        """Start a job. `fields` are the request's others, such as shape, noise_std, effort and seed."""
        sensor = sensing if isinstance(sensing, Sensor) else None
        spec, arrays = (sensing.spec, sensing.uploads) if isinstance(sensing, Sensor) else describe(sensing)
        if sensor is not None:
            fields.setdefault("shape", sensor.shape)
        request = validated(
            Request, {**fields, "model": model, "sensing": spec, "measurements": _array(measurements)}
        )
        if sensor is not None and sensor.m != (m := request.measurements.shape[1]):
            raise InputError(f"measurements: got {m} values an image, but the sensor takes {sensor.m}")
        for array in arrays:
            self.upload(array)
        key = idempotency_key or uuid.uuid4().hex
        if not re.fullmatch(r"[!-~]+", key):
            raise InputError("idempotency_key: use visible ASCII characters only")
        media_type, body = _encoded(request)
        headers = {"Content-Type": media_type, "Idempotency-Key": key}
        job = self._ask(_JOB, "POST", "/reconstruct", content=body, headers=headers)
        return Submission(self, job.id, None if sensor is None else sensor.fingerprint())

    def reconstruct(
        self,
        measurements: ArrayLike,
        *,
        progress: Progress = False,
        timeout: float | None = None,
        **request: Any,
    ) -> Result:
        """`submit`, then wait for the result. Ctrl-C cancels the job."""
        submission = self.submit(measurements, **request)
        try:
            return submission.result(progress=progress, timeout=timeout)
        except KeyboardInterrupt:
            self._abandon([submission])
            raise

    @overload
    def reconstruct_many(
        self,
        requests: Iterable[Mapping[str, Any]],
        *,
        in_flight: int = ...,
        return_errors: Literal[False] = ...,
    ) -> Iterator[Result]: ...

    @overload
    def reconstruct_many(
        self, requests: Iterable[Mapping[str, Any]], *, in_flight: int = ..., return_errors: Literal[True]
    ) -> Iterator[Result | ClientError | InputError]: ...

    def reconstruct_many(
        self, requests: Iterable[Mapping[str, Any]], *, in_flight: int = 64, return_errors: bool = False
    ) -> Iterator[Result | ClientError | InputError]:
        """The results of many sets of `submit`'s arguments, in order, with `in_flight` jobs on the server.

        An error is raised in its turn, or yielded with `return_errors`. Leaving early cancels the other jobs.
        """
        if in_flight < 1:
            raise InputError("in_flight: give 1 or more")
        window: deque[Submission | ClientError | InputError] = deque()

        def oldest() -> Result | ClientError | InputError:
            entry = window[0]
            outcome = _caught(entry.result) if isinstance(entry, Submission) else entry
            if isinstance(outcome, Exception) and not return_errors:
                raise outcome
            window.popleft()
            return outcome

        try:
            for request in requests:
                window.append(_caught(self.submit, **request))
                if len(window) >= in_flight:
                    yield oldest()
            while window:
                yield oldest()
        finally:
            self._abandon(entry for entry in window if isinstance(entry, Submission))

    def jobs(self, limit: int = 100) -> list[Job]:
        """This key's jobs, newest first."""
        return self._ask(_JOBS, "GET", "/jobs", params={"limit": limit})

    def job(self, job_id: str, *, wait: float = 0) -> Job:
        """The job now, or as soon as it ends within `wait` seconds (100 at most)."""
        return self._ask(_JOB, "GET", _path(job_id), headers={"Prefer": f"wait={max(0, min(wait, 100)):.3f}"})

    def wait(self, job_id: str, *, progress: Progress = False, timeout: float | None = None) -> Job:
        """The job once it has ended, in any way. `progress` is true for a bar, or a function of the job."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with progress_bar(progress is True) as show:
            while True:
                left = deadline - time.monotonic()
                job = self.job(job_id, wait=min(left, _BAR_POLL if progress else _LONG_POLL))
                show(job.note or job.status, job.progress, job.loss)
                if callable(progress):
                    progress(job)
                if job.ended:
                    return job
                if time.monotonic() >= deadline:
                    raise WaitTimeout(job)
                # A server that is shutting down, or a proxy that drops the header, answers at once.
                time.sleep(0.02)

    def result(self, job_id: str, *, progress: Progress = False, timeout: float | None = None) -> Result:
        """Wait for the job and fetch its result, or raise `JobFailed` or `JobCanceled`."""
        job = self.wait(job_id, progress=progress, timeout=timeout)
        if job.status != "succeeded":
            raise JobFailed(job) if job.status == "failed" else JobCanceled(job)
        answer = self._connection.send(
            "GET", f"{_path(job_id)}/result", headers={"Accept": "application/x-npz"}
        )
        return Result.from_npz(answer.content)

    def cancel(self, job_id: str) -> Job:
        """Stop a live job. One that has ended keeps its result."""
        return self._ask(_JOB, "DELETE", _path(job_id), params={"only": "cancel"})

    def delete(self, job_id: str) -> None:
        """Forget a job and its result, canceling it first if it is live."""
        self.cancel(job_id)
        # The job was just there, so only a repeat of this very request can miss it.
        with suppress(NotFound):
            self._connection.send("DELETE", _path(job_id))

    def _abandon(self, submissions: Iterable[Submission]) -> None:
        """Cancel in passing: no retries, and no error that would hide the one on its way up."""
        with suppress(ClientError, RuntimeError):
            for submission in submissions:
                with suppress(NotFound):
                    self._connection.send(
                        "DELETE", _path(submission.id), params={"only": "cancel"}, patience=0
                    )

    def _ask(self, answer: TypeAdapter[T], method: str, path: str, **parts: Any) -> T:
        try:
            return answer.validate_json(self._connection.send(method, path, **parts).content)
        except ValidationError as error:
            raise ClientError(
                f"{self._connection.address} does not answer as a genrecon server does"
            ) from error


def _encoded(request: Request) -> tuple[str, bytes]:
    """The media type and the body: JSON, or for large measurements `.npz`, which needs no base64."""
    if request.measurements.nbytes < 2**20:
        return "application/json", request.model_dump_json(exclude_unset=True).encode()
    file, text = io.BytesIO(), request.model_dump_json(exclude_unset=True, exclude={"measurements"})
    np.savez(file, request=np.bytes_(text.encode()), measurements=request.measurements)
    return "application/x-npz", file.getvalue()


def _array(measurements: Any) -> Array:
    try:
        return np.asarray(measurements)
    except ValueError as error:
        raise InputError("measurements: give one vector, or several of one length") from error


def _caught(call: Callable[..., T], **arguments: Any) -> T | ClientError | InputError:
    try:
        return call(**arguments)
    except (ClientError, InputError) as error:
        return error


def _path(job_id: str) -> str:
    if not re.fullmatch(r"[\w-]+", job_id, re.ASCII):
        raise InputError(f"{job_id[:80]!r} is not a job's id")
    return f"/jobs/{job_id}"
