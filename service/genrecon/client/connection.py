"""HTTP with retries. Everything sent through here must be safe to send twice."""

import itertools
import random
import time
from typing import Any

import httpx
from pydantic import ValidationError

from genrecon.client.errors import ApiError, NotFound, Refused, Unauthorized, Unavailable
from genrecon.schema.base import InputError
from genrecon.schema.job import Problem

_PASSING = (429, 502, 503, 504)
_ERRORS = {401: Unauthorized, 403: Unauthorized, 404: NotFound, 410: NotFound}
_ERRORS_OF_INPUT = (400, 413, 415, 422)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
# A server that has never answered is more likely mistyped than restarting.
_FIRST_CONTACT = 2.0


class Connection:
    def __init__(
        self, url: str, api_key: str | None, patience: float, transport: httpx.BaseTransport | None
    ) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InputError(f"url: {error}") from error
        if base.scheme not in ("http", "https") or not base.host:
            raise InputError("url: give the server's whole address, such as http://127.0.0.1:8000")
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("the API key holds a character that no key has; copy it again")
        self.address = str(base.copy_with(userinfo=b""))
        self._patience = patience
        self._answered = False
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(120, connect=10),
            transport=transport,
            # A proxy named in the environment cannot reach this host's own ports.
            trust_env=base.host not in _LOOPBACK,
        )

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, *, patience: float | None = None, **parts: Any) -> httpx.Response:
        """A successful answer. Tries again for `patience` seconds after the first fault that may pass."""
        patience = self._patience if patience is None else patience
        first_fault = None
        for attempt in itertools.count():
            pause = min(5.0, 0.1 * 2 ** min(attempt, 10)) * random.uniform(0.5, 1)
            try:
                response = self._http.request(method, path, **parts)
            except httpx.RequestError as error:
                cause = f"no answer from {self.address} ({error}); is `genrecon serve` running there?"
            else:
                self._answered = True
                if response.is_success:
                    return response
                problem = self._problem(response)
                if response.status_code not in _PASSING:
                    kind = (
                        Refused
                        if problem.status in _ERRORS_OF_INPUT
                        else _ERRORS.get(problem.status, ApiError)
                    )
                    raise kind(problem)
                cause = problem.detail
                asked = response.headers.get("Retry-After", "")
                pause += int(asked) if asked.isdecimal() else 0
            first_fault = first_fault or time.monotonic()
            allowed = patience if self._answered else min(patience, _FIRST_CONTACT)
            if time.monotonic() + pause > first_fault + allowed:
                break
            time.sleep(pause)
        raise Unavailable(cause)

    def _problem(self, response: httpx.Response) -> Problem:
        try:
            return Problem.model_validate_json(response.content)
        except ValidationError:
            status, title = response.status_code, response.reason_phrase
            detail = f"{self.address} answered {status} {title}, not as genrecon does; check the address"
            return Problem(title=title, status=status, detail=detail, code="foreign")
