"""Means of the loss terms, and the rate of training, between two log points."""

import math
import time

from torch import Tensor

from ..errors import Diverged


class Meter:
    """Sums stay on the device, so that only a reading waits for it."""

    def __init__(self) -> None:
        self._terms: dict[str, list[Tensor]] = {}
        self._clips, self._waited, self._since = 0, 0.0, time.perf_counter()

    def add(self, terms: dict[str, Tensor], clips: int, waited: float) -> None:
        for name, value in terms.items():
            self._terms.setdefault(name, []).append(value)
        self._clips += clips
        self._waited += waited

    def losses(self, step: int) -> dict[str, float]:
        means = {f"loss/{name}": float(sum(values) / len(values)) for name, values in self._terms.items()}
        require_finite(means, step)
        return means

    def read(self, step: int) -> dict[str, float]:
        losses = self.losses(step)
        seconds = time.perf_counter() - self._since
        return losses | {"clips_per_second": self._clips / seconds, "data_wait_share": self._waited / seconds}


def require_finite(metrics: dict[str, float], step: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise Diverged(f"Training diverged: {name} is {value} by step {step}. Try a lower --lr.")
