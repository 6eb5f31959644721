"""The HTML report: one file, with nothing to fetch. A clip is a picture of stacked frames, so that all keep step."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from ..models.tensors import to_device, to_float, to_uint8
from .comparison import Comparison, compare
from .lineage import overlap_warning
from .report import Evaluation
from .score import MODEL, ONE_SOURCE, predict_batch

EACH, MAX_FRAMES, MAX_SIDE, LOSSLESS_UP_TO = 3, 30, 384, 128
FULL_ERROR = 64
"""The difference, in levels of 255, at which an error map's colours end."""
_HEAT = colormaps["inferno"](np.arange(256).clip(0, FULL_ERROR) / FULL_ERROR, bytes=True)[:, :3]
COLOURS = ("#2457d6", "#d9640a", "#12875a", "#a33bb8", "#c2273d", "#0e8ea3", "#7a6a14", "#666c78")


@dataclass(frozen=True)
class Film:
    """An input and a result, side by side in one video."""

    title: str
    source: str
    command: str
    labels: tuple[str, str]
    mp4: bytes

    @property
    def url(self) -> str:
        return "data:video/mp4;base64," + base64.b64encode(self.mp4).decode()


def render(evaluations: Sequence[Evaluation], films: Sequence[Film] = ()) -> str:
    template = jinja2.Template(
        Path(__file__).with_name("report.html").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return template.render(
        evaluations=evaluations,
        films=films,
        comparisons=compare(evaluations),
        warnings=[overlap_warning(e.uri, e.overlap, e.protocols[0].held_out.split) for e in evaluations if e.overlap],
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by Frameloom",
        full_error=FULL_ERROR,
        shown_clips=shown_clips,
        curves=curves,
        colour_of=colour_of,
        one_source=ONE_SOURCE,
    )


@dataclass(frozen=True)
class Tile:
    label: str
    picture: str
    error: str | None
    score: float | None


@dataclass(frozen=True)
class ShownClip:
    source: str
    first_frame: int
    frames: list[int]
    """Which of the clip's frames the tiles hold."""
    size: tuple[int, int]
    tiles: list[Tile]


def shown_clips(comparison: Comparison) -> dict[str, list[ShownClip]]:
    """By the first model's objective: clips from its quartiles, and its worst."""
    objective = comparison.first.model.config.objective()
    worst_first = np.argsort(comparison.first.scores.metrics[objective.metric], kind="stable")
    worst_first = (worst_first if objective.higher_is_better else worst_first[::-1]).tolist()
    typical = [worst_first[len(worst_first) * quarter // (EACH + 1)] for quarter in range(EACH, 0, -1)]
    chosen = {"typical": list(dict.fromkeys(typical)), "worst": worst_first[:EACH]}
    made = {number: _shown(comparison, number) for number in {*typical, *chosen["worst"]}}
    return {kind: [made[number] for number in numbers] for kind, numbers in chosen.items()}


def _shown(comparison: Comparison, number: int) -> ShownClip:
    held_out, first = comparison.held_out, comparison.first.model
    clip = [clip for batch in held_out.batches for clip in batch][number]
    [array] = held_out.clips.load([[clip]])
    models = dict.fromkeys(one.model for one in comparison.predictors)
    results = {model: predict_batch(model, held_out.protocol, array, number) for model in models}
    rows, scores = {"truth": to_float(to_device(array, first.device))}, {}
    for one in comparison.predictors:
        if (frames := results[one.model][one.name].frames) is not None:
            rows[one.label] = frames
            scores[one.label] = float(one.scores.metrics[comparison.objective][number])
    longest = max(len(batch[0].frames) for batch in held_out.batches)
    times = np.unique(np.linspace(0, longest - 1, MAX_FRAMES).round().astype(int)).tolist()
    held = [min(time, len(clip.frames) - 1) for time in times]  # a shorter clip rests on its last frame
    pictures = {label: to_uint8(frames[0, held]) for label, frames in first.pictures(rows).items()}

    truth = pictures["truth"].astype(np.int16)
    height, width = truth.shape[1:3]
    size = tuple(max(1, side * min(MAX_SIDE, max(height, width)) // max(height, width)) for side in (width, height))
    tiles = [
        Tile(
            label,
            _strip(frames, size),
            _strip(_HEAT[np.abs(frames - truth).mean(-1).round().astype(int)], size) if label in scores else None,
            scores.get(label),
        )
        for label, frames in pictures.items()
    ]
    about = held_out.dataset.describe(clip)
    return ShownClip(about["source"], about["first_frame"], times, (size[0], size[1]), tiles)


def _strip(frames: np.ndarray, size: tuple[int, ...]) -> str:
    stacked = np.concatenate([np.asarray(Image.fromarray(frame).resize(list(size))) for frame in frames])
    Image.fromarray(stacked).save(
        file := io.BytesIO(), "WEBP", lossless=max(size) <= LOSSLESS_UP_TO, quality=88, method=2
    )
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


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
