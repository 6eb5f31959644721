"""What a finished run gives. `import frameloom` imports this, so it imports nothing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainResult:
    model: str
    """The registered version, such as `models:/NAME/3`."""
    run_id: str
    step: int
    resumed_from: int
    weights_sha256: str
    metrics: dict[str, float]
    """The last value of each metric that the run logged."""
