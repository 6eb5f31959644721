"""How far a mean over clips can be trusted."""

import numpy as np


def half_width(values: np.ndarray) -> float | None:
    """Half the 95% interval of the mean, 1.96·std/√n. One value has none."""
    return float(1.96 * values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
