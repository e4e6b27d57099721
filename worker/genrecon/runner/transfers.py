"""Reads claimed jobs' requests and uploads from Redis, and writes their results there."""

import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from pydantic import ValidationError
from redis.exceptions import RedisError

from genrecon.jobs import inputs
from genrecon.jobs.blobs import CHUNK, Blob, Gone
from genrecon.jobs.leases import Claim, Ending, Leaseholder
from genrecon.runner.state import Order
from genrecon.schema.arrays import Upload, read_upload
from genrecon.schema.base import InputError

if TYPE_CHECKING:
    from genrecon.engine import Outcome

# A transfer of more bytes than this waits for a thread, so that it holds up no lease and no small job.
LARGE = 8 * CHUNK
UNREADABLE = b"this worker cannot read the stored request; run the API and the workers at one version"
REPLACED = b"model: it was replaced or removed after the job was accepted; submit the job again"
NO_MEMORY = b"the worker ran out of memory while it moved the job's data; send a smaller job"

Transfer = tuple[Claim, Callable[[], Order | Ending]]


class Transfers:
    """Each transfer leaves an `Order` or an `Ending` in `done`, unless its claim is no longer `wanted`."""

    def __init__(
        self, worker: Leaseholder, wanted: Callable[[Claim], bool], wake: Callable[[], None]
    ) -> None:
        self.done: deque[Order | Ending] = deque()
        self._worker, self._wanted, self._wake = worker, wanted, wake
        self._small: deque[Transfer] = deque()
        self._large: SimpleQueue[Transfer] = SimpleQueue()
        self._uploads = WeakValueDictionary[Blob, Upload]()  # Held jobs share one copy.
        self.thread = Thread(target=self._run_large, name="transfers", daemon=True)

    def open(self, claim: Claim, first: bytes) -> None:
        missing = sum(blob.size for blob in claim.uploads if blob not in self._uploads)
        self._add(claim.request.size + missing, (claim, lambda: self._order(claim, first)))

    def store(self, claim: Claim, outcome: "Outcome") -> None:
        self._add(claim.result_bytes, (claim, lambda: self._ending(claim, outcome)))

    def run_small(self) -> None:
        """After a `RedisError`, the next call goes on with the same transfer."""
        while self._small:
            self._run(*self._small[0])
            self._small.popleft()

    def _add(self, size: int, transfer: Transfer) -> None:
        (self._large.put if size > LARGE else self._small.append)(transfer)

    def _run_large(self) -> None:
        while True:
            self._insist(self._large.get())
            self._wake()

    def _insist(self, transfer: Transfer) -> None:
        while True:
            try:
                return self._run(*transfer)
            except RedisError:
                time.sleep(0.5)

    def _run(self, claim: Claim, work: Callable[[], Order | Ending]) -> None:
        try:
            if self._wanted(claim):
                self.done.append(work())
        except (ValidationError, InputError, Gone):
            self.done.append(Ending(claim, "unreadable", UNREADABLE))
        except MemoryError:
            self.done.append(Ending(claim, "out_of_memory", NO_MEMORY))

    def _order(self, claim: Claim, first: bytes) -> Order:
        request = inputs.unpack(self._worker.read(claim.request, first))
        return Order(claim, request, [self._upload(blob) for blob in claim.uploads])

    def _upload(self, blob: Blob) -> Upload:
        upload = self._uploads.get(blob)
        if upload is None:
            upload = self._uploads[blob] = read_upload(self._worker.read(blob))
        return upload

    def _ending(self, claim: Claim, outcome: "Outcome") -> Ending:
        if outcome.error is not None:
            return Ending(claim, outcome.error.code, str(outcome.error).encode())
        assert outcome.result is not None
        # Weights are read when they are first needed, so the folder may have changed even after admission.
        if not claim.was_accepted_for(outcome.result.summary.resolved.model_hash):
            return Ending(claim, "invalid", REPLACED)
        warnings = list(dict.fromkeys(warning.code for warning in outcome.result.summary.warnings))
        if claim.result_bytes <= CHUNK:
            return Ending(claim, "", outcome.result.to_npz(), warnings)
        writer = self._worker.writer()
        outcome.result.write_npz(writer)
        return Ending(claim, "", writer.finish(), warnings)
