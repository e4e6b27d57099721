"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952) on a batch of systems."""

from collections.abc import Callable, Generator

from genrecon.operators.backend import Batch, array_namespace

Linear = Callable[[Batch], Batch]

# A system is left alone once its squared residual has fallen this far, since rounding would then drive it.
CONVERGED = 1e-12


def conjugate_gradients(
    apply: Linear, precondition: Linear, given: Batch, start: Batch | None, iterations: int
) -> Generator[None, None, tuple[Batch, Batch]]:
    """Improves `start` towards apply⁻¹(given), along the last axis. Returns that and its residual.

    It pauses after each iteration, and never branches on a value.
    """
    xp = array_namespace(given)

    def dot(first: Batch, second: Batch) -> Batch:
        return xp.sum(first * second, axis=-1, keepdims=True)

    solution, residual = (xp.zeros_like(given), given) if start is None else (start, given - apply(start))
    direction = precondition(residual)
    length = dot(residual, direction)
    least = CONVERGED * length
    for iteration in range(iterations):
        applied = apply(direction)
        curvature = dot(direction, applied)
        live = (length > least) & (curvature > 0)
        step = live * length / xp.where(live, curvature, 1.0)
        solution, residual = solution + step * direction, residual - step * applied
        if iteration + 1 < iterations:
            scaled = precondition(residual)
            previous, length = length, dot(residual, scaled)
            direction = scaled + live * length / xp.where(live, previous, 1.0) * direction
        yield
    return solution, residual
