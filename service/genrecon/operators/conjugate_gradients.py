"""Preconditioned Krylov methods for a batch of symmetric positive definite systems."""

from collections.abc import Callable, Generator, Iterable

from genrecon.operators.backend import Batch, array_namespace

Linear = Callable[[Batch], Batch]

# A system is left alone once its squared residual has fallen this far, since rounding would then drive it.
CONVERGED = 1e-12


def conjugate_gradients(
    apply: Linear, preconditioners: Iterable[Linear], given: Batch, start: Batch | None
) -> Generator[None, None, tuple[Batch, Batch]]:
    """Improves `start` towards apply⁻¹(given), along the last axis. Returns that and its residual.

    Each iteration has its own preconditioner, as in flexible CG (Notay, 2000). It pauses after each, and
    never branches on a value.
    """
    xp = array_namespace(given)
    solution, residual = (xp.zeros_like(given), given) if start is None else (start, given - apply(start))
    least = last = None
    for precondition in preconditioners:
        direction = precondition(residual)
        length = _dot(residual, direction)
        least = CONVERGED * length if least is None else least
        if last is not None:
            previous, applied, curvature = last
            direction = direction - _dot(direction, applied) / curvature * previous
        applied = apply(direction)
        curvature = _dot(direction, applied)
        curvature = xp.where((length > least) & (curvature > 0), curvature, xp.inf)
        step, last = length / curvature, (direction, applied, curvature)
        solution, residual = solution + step * direction, residual - step * applied
        yield
    return solution, residual


def conjugate_residuals(
    apply: Linear, precondition: Linear, given: Batch, start: Batch | None, iterations: int
) -> Generator[None, None, Batch]:
    """With one preconditioner. The residual never grows, so even a nearly singular system can stop early."""
    xp = array_namespace(given)
    solution, residual = (xp.zeros_like(given), given) if start is None else (start, given - apply(start))
    scaled = precondition(residual)
    least, direction, applied, previous = CONVERGED * _dot(scaled, residual), 0.0, 0.0, None
    for _ in range(iterations):
        mapped = apply(scaled)
        length = _dot(scaled, mapped)
        carried = 0.0 if previous is None else length / xp.where(previous > 0, previous, xp.inf)
        direction, applied, previous = scaled + carried * direction, mapped + carried * applied, length
        change = precondition(applied)
        size = _dot(applied, change)
        live = (size > least) & (length > 0)
        step = live * length / xp.where(live, size, 1.0)
        solution, scaled = solution + step * direction, scaled - step * change
        yield
    return solution


def _dot(first: Batch, second: Batch) -> Batch:
    return array_namespace(first).sum(first * second, axis=-1, keepdims=True)
