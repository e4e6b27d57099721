"""The samplers by name."""

from collections.abc import Callable
from typing import Any

from genrecon.samplers.adam import Adam
from genrecon.samplers.cs_sgld import CsSgld
from genrecon.samplers.gd import Gd
from genrecon.samplers.hmc import Hmc
from genrecon.samplers.mala import Mala
from genrecon.samplers.parts.core import Sampler
from genrecon.samplers.psgld import Psgld
from genrecon.samplers.quasi_newton import QuasiNewton
from genrecon.samplers.rmhmc import Rmhmc
from genrecon.samplers.rwmh import Rwmh
from genrecon.samplers.santa import Santa
from genrecon.samplers.sghmc import Sghmc
from genrecon.samplers.sgnht import Sgnht
from genrecon.samplers.sgrhmc import Sgrhmc

SAMPLERS: dict[str, Callable[..., Sampler[Any]]] = {
    "cs-sgld": CsSgld,
    "gd": Gd,
    "adam": Adam,
    "mala": Mala,
    "rwmh": Rwmh,
    "hmc": Hmc,
    "sghmc": Sghmc,
    "sgnht": Sgnht,
    "psgld": Psgld,
    "quasi-newton": QuasiNewton,
    "rmhmc": Rmhmc,
    "sgrhmc": Sgrhmc,
    "santa": Santa,
}
