"""The running batch of one model and sampler. Waves join, are parked and leave between chunks."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from genrecon.engine import chunk
from genrecon.engine.begin import begin, minibatch
from genrecon.engine.chunk import Mode, Running, Setup
from genrecon.engine.graphs import Graphs
from genrecon.engine.waves import Sampling, Wave
from genrecon.inverse.basis import Grouped, Segments
from genrecon.inverse.energy import Data, Misfit
from genrecon.samplers.catalogue import SAMPLERS
from genrecon.samplers.parts.core import Sampler, T, tree_map
from genrecon.samplers.parts.plan import schedule

Rows = tuple[Setup, Running]


class Batch:
    def __init__(self, first: Sampling, chunk_gradients: int, graphs: Graphs | None) -> None:
        spec, self.prior = first.spec, first.prior
        self.sampler: Sampler[Any] = SAMPLERS[spec.name](**spec.structure())
        self.generator = self.prior.exact if self.sampler.exact else self.prior.fast
        self.length = max(1, int(chunk_gradients / first.cost))
        self.waiting: list[Wave] = []  # every wave that has not ended, oldest first
        self.seconds = 0.0
        self.turn = 0
        self._kind = (self.prior, spec.name, *spec.structure().values())
        self._graphs = graphs if self.sampler.capturable else None
        self._normals = self.sampler.normals(self.prior.manifest.latent)
        self._places: dict[Wave, slice] = {}
        self._rows: Rows

    def remove(self, sampling: Sampling) -> None:
        self.waiting = [wave for wave in self.waiting if wave.sampling is not sampling]
        self._places = {wave: place for wave, place in self._places.items() if wave.sampling is not sampling}

    def losses(self) -> dict[Wave, Tensor]:
        """The current loss of each running wave's rows, on the host."""
        if not self._places:
            return {}
        loss = self._rows[1].state.point.extra[1].cpu()
        return {wave: loss[place] for wave, place in self._places.items()}

    def advance(self, chosen: Sequence[Wave]) -> list[Wave]:
        """Runs one chunk of these waves, and returns those that ended, parked."""
        self._seat(chosen)
        waves, (setup, running) = list(self._places), self._rows
        noise = torch.cat([wave.normals(self.length, self._normals + 1) for wave in waves])
        left = {wave: wave.sampling.spec.steps - wave.step for wave in waves}
        mode = Mode(
            minibatch=any(minibatch(wave) < wave.sampling.observed.operator.basis.rank for wave in waves),
            record=any(wave.step + self.length > wave.sampling.spec.burn_in_steps for wave in waves),
        )
        running, trace = self._run(mode, setup, running, noise, min(self.length, max(left.values())))
        self._rows = setup, running
        for wave, place in self._places.items():
            if kept := wave.kept(self.length):
                wave.trace.append(trace[place, kept.start : kept.stop : kept.step].clone())
            wave.sampling.chain_steps += wave.rows * min(self.length, left[wave])
            wave.step += self.length
        ended = [wave for wave in waves if wave.ended]
        if ended:
            self._park(ended)
            self.waiting = [wave for wave in self.waiting if not wave.ended]
        return ended

    def _run(
        self, mode: Mode, setup: Setup, running: Running, noise: Tensor, needed: int
    ) -> tuple[Running, Tensor]:
        segments = _segments(self._places)

        def steps(projection: Any, setup: Setup, running: Running, noise: Tensor) -> tuple[Running, Tensor]:
            energy = Misfit(self.generator, projection, setup.data)
            return chunk.advance(self.sampler, energy, self.prior.features, mode, setup, running, noise)

        if self._graphs is not None:
            reduced = self.generator is not self.prior.exact
            replayed = self._graphs.run((*self._kind, mode), steps, segments, reduced, setup, running, noise)
            if replayed is not None:
                return replayed
        return steps(Grouped(segments, setup.data.target.shape[1]), setup, running, noise[:, :needed])

    def _energy(self, waves: Iterable[Wave], data: Data) -> Misfit:
        return Misfit(self.generator, Grouped(_segments(waves), data.target.shape[1]), data)

    def _park(self, waves: Iterable[Wave]) -> None:
        for wave in waves:
            wave.parked = _taken(self._rows, self._places.pop(wave))

    def _seat(self, chosen: Sequence[Wave]) -> None:
        """Makes the batch's rows those of `chosen`."""
        wanted = set(chosen)
        self._park([wave for wave in self._places if wave not in wanted])
        staying = list(self._places)
        if len(staying) == len(chosen) and sum(wave.rows for wave in chosen) == len(self._rows[1].step):
            return
        returning = [wave for wave in chosen if wave.parked is not None]
        fresh = [wave for wave in chosen if wave.parked is None and wave not in self._places]
        # Neighbours with one operator read it together.
        fresh.sort(key=lambda wave: id(wave.sampling.observed.operator))
        pieces = [wave.parked for wave in returning if wave.parked is not None]
        if staying:
            index = [row for place in self._places.values() for row in range(place.start, place.stop)]
            pieces.insert(0, _taken(self._rows, torch.tensor(index, device=self.prior.device)))
        if fresh:
            pieces.append(self._start(fresh))
        waves = [*staying, *returning, *fresh]
        width = self._width(waves)
        self._rows = _joined([(setup._replace(data=setup.data.widened(width)), run) for setup, run in pieces])
        stops = accumulate(wave.rows for wave in waves)
        self._places = {wave: slice(stop - wave.rows, stop) for wave, stop in zip(waves, stops, strict=True)}
        for wave in returning:
            wave.parked = None

    def _width(self, waves: Sequence[Wave]) -> int:
        rank = max(wave.sampling.observed.operator.basis.rank for wave in waves)
        # A graph bakes in shapes, so it is given only a few.
        return rank if self._graphs is None else max(128, 1 << (rank - 1).bit_length())

    def _start(self, waves: Sequence[Wave]) -> Rows:
        width = self._width(waves)
        begun = [begin(wave) for wave in waves]
        setup, position = _joined([(s._replace(data=s.data.widened(width)), z) for s, z in begun])
        energy, zero = self._energy(waves, setup.data), position.new_zeros(len(position), 1)
        point = energy(position)
        for wave, start_energy in zip(waves, point.energy.split([wave.rows for wave in waves]), strict=True):
            wave.start_energy = start_energy
        noise = torch.cat([wave.normals(self._normals) for wave in waves])
        state = self.sampler.init(energy, point, schedule(setup.plan, zero, 1)[0], noise)
        blank = torch.zeros_like(point.extra[0])
        return setup, Running(state, zero, zero, blank, blank)


def _segments(waves: Iterable[Wave]) -> Segments:
    return [(wave.sampling.observed.operator.basis, wave.rows) for wave in waves]


def _taken(rows: Rows, index: slice | Tensor) -> Rows:
    return tree_map(lambda tensor: tensor[index], rows)


def _joined(pieces: Sequence[T]) -> T:
    return tree_map(lambda *tensors: torch.cat(tensors), *pieces)
