"""Rank-normalised split R-hat and bulk effective sample size, for many quantities at once.

Vehtari, Gelman, Simpson, Carpenter and Bürkner, "Rank-normalization, folding, and localization" (2021).
The values are ArviZ's, except that a chain which never moved has no effective sample size.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

Floats = NDArray[np.float64]

MIN_DRAWS = 4


def r_hat(draws: ArrayLike) -> Floats:
    """[..., chain, draw] -> [...]. NaN for one chain, under four draws, a NaN draw, or if no chain moved."""
    values = np.asarray(draws, dtype=np.float64)
    return _where(_moved(values).any(-1) & (values.shape[-2] > 1), _r_hat, values)


def ess(draws: ArrayLike) -> Floats:
    """[..., chain, draw] -> [...]. NaN for under four draws, a NaN draw, or if any chain never moved."""
    values = np.asarray(draws, dtype=np.float64)
    return _where(_moved(values).all(-1) & (values.shape[-2] > 0), _ess, values)


def _moved(values: Floats) -> NDArray[np.bool_]:
    return np.asarray((values != values[..., :1]).any(-1))


def _where(defined: ArrayLike, statistic: Callable[[Floats], Floats], values: Floats) -> Floats:
    """The statistic of the chains' halves, [quantity, 2 chain, draw // 2], wherever it is defined."""
    usable = np.asarray(defined) & np.isfinite(values).all((-2, -1)) & (values.shape[-1] >= MIN_DRAWS)
    result = np.full(values.shape[:-2], np.nan)
    if usable.any():
        chosen, half = values[usable], values.shape[-1] // 2
        with np.errstate(divide="ignore", invalid="ignore"):
            result[usable] = statistic(np.concatenate([chosen[..., :half], chosen[..., -half:]], axis=1))
    return np.where(np.isfinite(result), result, np.nan)


def _normal_scores(halves: Floats) -> Floats:
    """Each draw's rank among all chains, as a normal quantile. Ties share their mean rank."""
    flat = halves.reshape(len(halves), -1)
    count = flat.shape[1]
    order = flat.argsort(axis=1) + count * np.arange(len(flat))[:, None]
    ordered = flat.ravel()[order]
    opens = np.ones(flat.shape, dtype=bool)
    opens[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(opens)
    lengths = np.diff(starts, append=flat.size)
    # Ranks are whole or half numbers, so one table of quantiles serves every quantity.
    quantiles = ndtri((np.arange(2 * count - 1) / 2 + 1 - 3 / 8) / (count + 1 / 4))
    scores = np.empty(flat.size)
    scores[order.ravel()] = np.repeat(quantiles[2 * (starts % count) + lengths - 1], lengths)
    return scores.reshape(halves.shape)


def _r_hat(halves: Floats) -> Floats:
    folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    scores = _normal_scores(np.concatenate([halves, folded]))
    length = halves.shape[2]
    ratio = scores.mean(2).var(1, ddof=1) / scores.var(2, ddof=1).mean(1)
    bulk, tail = np.sqrt(ratio + (length - 1) / length).reshape(2, -1)
    return np.asarray(np.fmax(bulk, tail))


def _ess(halves: Floats) -> Floats:
    scores = _normal_scores(halves)
    _, chains, length = scores.shape
    means = scores.mean(2, keepdims=True)
    power = np.abs(np.fft.rfft(scores - means, 2 * length)) ** 2
    covariance = np.fft.irfft(power.mean(1))[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(1, ddof=1))
    correlation[:, 0] = 1

    # Geyer's initial monotone sequence: sum pairs of lags up to the first that is not positive.
    most = max(0, (length - 3) // 2)
    even = correlation[:, 0 : 2 * most + 2 : 2]
    pairs = even + correlation[:, 1 : 2 * most + 2 : 2]
    counted = np.logical_and.accumulate(pairs[:, :most] > 0, axis=1)
    total = (np.minimum.accumulate(pairs[:, :most], axis=1) * counted).sum(1)
    end = np.arange(len(pairs)), counted.sum(1)
    remainder = np.where(pairs[end] >= 0, even[end], even[end].clip(min=0))
    size = chains * length
    return np.asarray(size / np.maximum(2 * total - 1 + remainder, 1 / np.log10(size)))
