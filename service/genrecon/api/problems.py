"""Every error as an RFC 9457 problem document: short, naming the field, never echoing the input."""

from collections import Counter
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from redis.exceptions import RedisError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from genrecon.jobs.blobs import Gone
from genrecon.jobs.store import NO_MATRIX, Refused
from genrecon.schema.base import InputError
from genrecon.schema.faults import describe
from genrecon.schema.job import Problem
from genrecon.schema.limits import Limits

MEDIA_TYPE = "application/problem+json"
LONGEST_DETAIL = 700
DISK_FULL = "the disk that holds the jobs has less than {} bytes free (min_free_disk); free some space"
REDIS_FULL = "Redis has no memory for this; delete ended jobs, wait for results to expire, or raise maxmemory"
SHARE = "your key's percentage of {} would be"
FREE_YOURS = "let your jobs end, or DELETE ended jobs and unused matrices (GET /jobs and /matrices list them)"
NEVER_FITS = (
    "body: with its result, it needs more of Redis's memory than one key may ever have; send less at a time, "
    "lower sampler.chains, raise sampler.thin, or have the operator raise maxmemory (--redis-memory)"
)
NO_REDIS = "Redis cannot be used just now; nothing that was accepted is lost, so try again"

_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request was refused.", "content": _CONTENT},
    503: {"description": "Try again later.", "content": _CONTENT},
}


class Trouble(Exception):
    """Raised in a route to answer with a problem document."""

    def __init__(self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> None:
        self.status, self.code, self.detail = status, code, detail
        self.headers = {**({"Retry-After": "1"} if status in (429, 503) else {}), **(headers or {})}

    def response(self) -> Response:
        detail = self.detail[:LONGEST_DETAIL].encode(errors="replace").decode()
        problem = Problem(
            title=HTTPStatus(self.status).phrase, status=self.status, detail=detail, code=self.code
        )
        return Response(problem.model_dump_json(), self.status, self.headers, MEDIA_TYPE)


def _refusal(code: str, limits: Limits) -> Trouble:
    status, detail = {
        "unknown_job": (404, "id: you have no such job; it may have been deleted"),
        "expired": (410, "id: the job has expired, and its result with it (result_ttl); send it again"),
        "idempotency_conflict": (409, "Idempotency-Key: it was used with another body; choose a new key"),
        "unknown_model": (422, "model: no worker holds it any more; see GET /models"),
        "unknown_matrix": (404, NO_MATRIX.format("id")),
        "matrix_in_use": (409, "id: a queued or running job needs this matrix; wait for it or cancel it"),
        "queue_full": (429, limits.exceeded("max_queue", "this job would take the queue", "try again later")),
        "too_many_matrices": (
            409,
            limits.exceeded("max_matrices", "live jobs need all your arrays, so one more is", "let some end"),
        ),
        "queue_quota": (
            429,
            limits.exceeded("key_share", SHARE.format("the queue"), "let some of your jobs end"),
        ),
        "memory_quota": (429, limits.exceeded("key_share", SHARE.format("Redis's memory"), FREE_YOURS)),
        "never_fits": (413, NEVER_FITS),
        "incomplete": (503, "Redis lost a part of the body while it was being stored; send it again"),
        "redis_full": (429, REDIS_FULL),
        "disk_full": (503, DISK_FULL.format(limits.min_free_disk)),
    }[code]
    return Trouble(status, code, detail, {"Retry-After": "30"} if code in ("redis_full", "disk_full") else {})


def _trouble(error: Exception, limits: Limits) -> Trouble:
    match error:
        case Trouble():
            return error
        case Refused():
            return _refusal(error.code, limits)
        case Gone():
            return _refusal("unknown_job", limits)
        case InputError():
            return Trouble(422, "invalid_request", str(error))
        case RequestValidationError():
            return Trouble(422, "invalid_request", describe(error.errors()))
        case RedisError():
            return Trouble(503, "no_redis", NO_REDIS)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return Trouble(error.status_code, code, f"{error.detail}; /docs lists the routes", error.headers)
        case ClientDisconnect():
            return Trouble(400, "disconnected", "the body was cut short")
    return Trouble(500, "internal_error", "the server failed; its log has the cause")


def install(app: FastAPI, limits: Limits, refusals: Counter[str]) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        trouble = _trouble(error, limits)
        refusals[trouble.code] += 1
        return trouble.response()

    expected = (
        Trouble,
        Refused,
        Gone,
        InputError,
        RequestValidationError,
        RedisError,
        HTTPException,
        ClientDisconnect,
    )
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, answer)
