"""What is known of a sweep's trials. It is plain JSON, and all that resuming needs: Tune's own state is never read."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ..models.spec import TrainConfig
from ..training.timeline import timeline

Status = Literal["running", "stopped", "completed", "pruned", "diverged", "failed"]
QUARTERS = 4
"""A trial is scored this many times. ASHA may stop it after the first and the second."""


@dataclass
class Trial:
    number: int
    params: dict[str, Any]
    status: Status = "running"
    run_id: str | None = None
    step: int = 0
    seconds: float = 0.0
    scores: list[float] = field(default_factory=list)
    """The objective after each quarter."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest validation."""
    cause: str | None = None
    """Why it diverged or failed."""

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "stopped")

    @property
    def score(self) -> float | None:
        return self.scores[-1] if self.scores and self.status not in ("diverged", "failed") else None


def best_of(trials: list[Trial], *, higher_is_better: bool) -> Trial | None:
    """Among those that ran to the end. A tie goes to the earlier one."""
    completed = [trial for trial in trials if trial.status == "completed"]
    return (max if higher_is_better else min)(completed, key=lambda trial: trial.scores[-1], default=None)


def quarter_steps(steps: int) -> list[int]:
    return [-(-steps * quarter // QUARTERS) for quarter in range(1, QUARTERS + 1)]


def can_prune(config: TrainConfig, quarter: int) -> bool:
    """Whether the score after a quarter, counted from 1, can rank trials."""
    last = quarter_steps(config.steps)[quarter - 1] - 1
    return any(stage.can_prune and last in steps for stage, steps in timeline(config))


def quarters_done(step: int, steps: int) -> int:
    return sum(end <= step for end in quarter_steps(steps))
