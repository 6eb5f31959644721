"""How far a mean over clips can be trusted."""

import numpy as np


def half_width(values: np.ndarray, sources: np.ndarray) -> float | None:
    """Half the 95% interval of the mean of `values`, of which those with equal `sources` are not independent.

    It is Student's t times the jackknife's standard error, leaving out one source at a time. With equally many clips
    from each, that is the usual t·std/√n of the n sources' means. One source has no interval.
    """
    from scipy.special import stdtrit  # here, so that the package imports on a bare PyTorch machine

    _, source, counts = np.unique(sources, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return None
    shifts = np.bincount(source, values - values.mean()) / (len(values) - counts)
    error = np.sqrt(np.square(shifts).mean() * (len(counts) - 1))
    effective = len(values) ** 2 / np.square(counts).sum()  # Kish's: fewer sources count where some outweigh the rest
    return float(stdtrit(max(1, effective - 1), 0.975) * error)
