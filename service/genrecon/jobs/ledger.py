"""The script in `lua/` through which every job passes, and how to reach it."""

from importlib.resources import files
from typing import Any

import orjson
from redis.asyncio.connection import parse_url
from rq.utils import now, utcformat

from genrecon.jobs.blobs import CHUNK
from genrecon.schema.base import InputError

_NAMES = ("common", "blobs", "quotas", "states", "store", "uploads", "leases")
_PARTS = [(files(__package__) / "lua" / f"{name}.lua").read_text() for name in _NAMES]
# The flag lets running jobs end in a full Redis; submit and upload check the memory themselves.
SCRIPT = "\n".join(["#!lua flags=allow-oom", f"local CHUNK = {CHUNK}", *_PARTS, "return ops[ARGV[1]]()"])

WORK, ENDED, PROGRESS = "genrecon:work", "genrecon:ended", "genrecon:progress"

# A queue for each model and lane keeps a short job from waiting behind long ones, or another model's.
# Each lane takes jobs of up to this many gradients of the generator.
LANES = {"short": 5_000, "medium": 200_000, "long": float("inf")}
SUSPECT = "suspect"
# The states in which a worker takes jobs. The others are starting, stalled and stopping.
READY = ("idle", "busy")


def queue_for(model: str, work: float) -> str:
    return next(f"{model}:{lane}" for lane, most in LANES.items() if work <= most)


def queues_of(model: str) -> list[str]:
    return [f"{model}:{lane}" for lane in (*LANES, SUSPECT)]


def arguments(operation: str, named: dict[str, Any], *raw: bytes | str) -> list[bytes | str]:
    """The script's ARGV. Lua's JSON null is true, so what is None is left out."""
    given = {name: value for name, value in named.items() if value is not None}
    return [operation, utcformat(now()), orjson.dumps(given, default=list), *raw]


def check_url(url: str) -> None:
    try:
        parse_url(url)
    except ValueError:
        # Neither the URL nor the parser's message is repeated: they may hold a password.
        raise InputError(
            "--redis-url: give redis://[:password@]host:port/db, rediss://... or unix:///path, "
            "with any special characters of the password percent-encoded"
        ) from None
