"""Decides which waves run next. There is no tensor here."""

from collections.abc import Sequence

from genrecon.engine.job import Wave

# On one turn in this many the oldest job leads, so that a stream of short jobs cannot starve a long one.
OLDEST_EVERY = 8
# A job with this many times the leader's work left counts as long beside it.
LONG = 8


def choose(waves: Sequence[Wave], rows: int, turn: int) -> list[Wave]:
    """The waves for one chunk, from those waiting (oldest first): least work left goes first.

    Every row slows the whole batch, so long jobs get only a few rows beside a short leader.
    """
    if turn % OLDEST_EVERY < OLDEST_EVERY - 1:
        waves = sorted(waves, key=lambda wave: wave.job.work_left)
    leader = waves[0].job
    chosen, spare = [waves[0]], max(waves[0].rows, rows // 8)
    free = rows - waves[0].rows
    for wave in waves[1:]:
        long = wave.job.work_left > LONG * leader.all_chain_steps * leader.cost
        if wave.rows <= (min(free, spare) if long else free):
            chosen.append(wave)
            free -= wave.rows
            spare -= wave.rows if long else 0
    return chosen
