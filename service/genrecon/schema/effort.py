"""What each `effort` spends in the solver in image space. It imports nothing heavy."""

from typing import NamedTuple

# Passes of the denoiser in one cycle of ADMM, and in one update of the noise: two rounds of two twins.
ROUNDS, UPDATE_PASSES = 8, 4


class Effort(NamedTuple):
    noise_updates: int
    wiener_iterations: int
    cycles: int
    corrections: int  # passes of the corrector, each in another orientation
    runs: int = 1  # of ADMM from the same start. Averaging them gains more than one long run does.

    @property
    def passes(self) -> int:
        """Of a network over each image, at most, apart from the draws."""
        return UPDATE_PASSES * self.noise_updates + ROUNDS * self.cycles * self.runs + self.corrections


EFFORTS = {"fast": Effort(1, 6, 1, 1), "normal": Effort(3, 10, 6, 1), "best": Effort(3, 10, 7, 8, runs=5)}
