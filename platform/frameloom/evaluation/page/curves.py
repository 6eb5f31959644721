"""Metrics through time, as an SVG picture."""

import base64
import io

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..score import MODEL
from .comparison import Comparison

COLOURS = ("#2457d6", "#d9640a", "#12875a", "#a33bb8", "#c2273d", "#0e8ea3", "#7a6a14", "#666c78")


def colour_of(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def curves(comparison: Comparison) -> str | None:
    """Means over clips, with their 95% intervals shaded."""
    names = [name for name, values in comparison.first.scores.curves.items() if values.shape[1] > 1 and values.any()]
    if not names:
        return None
    with matplotlib.rc_context({"svg.fonttype": "none", "font.family": "sans-serif", "font.size": 9}):
        figure = Figure((3.3 * len(names), 2.5), layout="constrained")
        for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
            for index, one in enumerate(comparison.predictors):
                if (values := one.scores.curves.get(name)) is None or (name == "psnr" and np.nanmean(values) > 99):
                    continue
                steps, mean, colour = np.arange(1, values.shape[1] + 1), np.nanmean(values, 0), colour_of(index)
                spread = np.array([comparison.held_out.half_width(column) or 0 for column in values.T])
                axes.plot(steps, mean, "-" if one.name == MODEL else "--", color=colour, linewidth=1.6)
                axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.12, linewidth=0)
            axes.set(title=name, xlabel="scored frame")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", color="0.92")
        figure.savefig(
            file := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
