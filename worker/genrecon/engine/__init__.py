"""Requests in, results out, with many jobs' chains in one running batch. Also the in-process library."""

from genrecon.engine.engine import Engine
from genrecon.engine.outcome import FatalDeviceError, JobError, Outcome, Progress

__all__ = ["Engine", "FatalDeviceError", "JobError", "Outcome", "Progress"]
