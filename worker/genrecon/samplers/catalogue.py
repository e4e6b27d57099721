"""The samplers by name."""

from collections.abc import Callable
from typing import Any

from genrecon.samplers.core import Sampler
from genrecon.samplers.cs_sgld import CsSgld

SAMPLERS: dict[str, Callable[..., Sampler[Any]]] = {"cs-sgld": CsSgld}
