"""What a running loop tells whoever started it. Free of PyTorch."""

from dataclasses import dataclass, field

import numpy as np

VALIDATION = "val/"


@dataclass(frozen=True)
class Event:
    step: int
    """Steps finished so far."""
    metrics: dict[str, float] = field(default_factory=dict)
    picture: np.ndarray | None = None
    warning: str | None = None
    is_replay: bool = False
    """From a checkpoint: whoever missed it the first time may log it now."""

    @property
    def validation(self) -> dict[str, float]:
        return {k.removeprefix(VALIDATION): v for k, v in self.metrics.items() if k.startswith(VALIDATION)}
