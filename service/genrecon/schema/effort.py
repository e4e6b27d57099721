"""What each `effort` spends in the solver in image space. It imports nothing heavy."""

from typing import NamedTuple

# Passes of the denoiser in one cycle of ADMM, and in one update of the noise: two rounds of two twins.
ROUNDS, UPDATE_PASSES = 8, 4
# The numbers of cycles after which a corrector's estimate of the error sets the level of the next ones,
# and the denoiser is adapted.
RETUNED_AFTER = (1, 3)


class Effort(NamedTuple):
    noise_updates: int
    wiener_iterations: int
    cycles: int
    corrections: int  # passes of the corrector, each in another orientation
    brief: bool = False  # where A only blurs the image, one round and the corrector take ADMM's place
    runs: int = 1  # of ADMM from the same start, which are averaged
    adapting: int = 0  # passes' worth of adapting the denoiser to the image, each time

    def passes(self, draw_steps: int) -> int:
        """About how often a network passes over each image, given the steps of all its chains."""
        retunings = sum(done < self.cycles for done in RETUNED_AFTER)
        runs = self.runs * (ROUNDS * self.cycles + retunings * (bool(self.corrections) + self.adapting))
        return UPDATE_PASSES * self.noise_updates + runs + self.corrections + draw_steps


EFFORTS = {
    "fast": Effort(1, 6, 1, 1, brief=True),
    "normal": Effort(3, 10, 6, 1),
    "best": Effort(3, 10, 6, 8, runs=4, adapting=30),
}
