"""Factors on a learning rate, as functions of a stage's finished fraction."""

from collections.abc import Callable, Sequence


def linear_decay(start: float, warm_up: float = 0.0) -> Callable[[float], float]:
    """Rises from a tenth over the first `warm_up` of the stage, and falls to 0 from `start` on."""

    def factor(progress: float) -> float:
        rising = 0.1 + 0.9 * progress / warm_up if progress < warm_up else 1.0
        return min(rising, (1 - progress) / (1 - start))

    return factor


def drop_at(point: float) -> Callable[[float], float]:
    """A tenth from `point` on."""
    return lambda progress: 1.0 if progress < point else 0.1


def halved_at(points: Sequence[float]) -> Callable[[float], float]:
    return lambda progress: 0.5 ** sum(progress >= point for point in points)
