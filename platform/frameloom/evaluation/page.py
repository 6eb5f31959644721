"""The HTML report: one file, with nothing to fetch. A clip is a picture of stacked frames, so that all keep step."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from ..models.tensors import to_device, to_float, to_uint8
from .comparison import EXACT, REFERENCE, TRIVIAL, Comparison, Method, compare, meaning, short_names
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


def render(evaluations: Sequence[Evaluation], films: Sequence[Film] = (), command: str = "") -> str:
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
        command=command,
        names=short_names([evaluation.uri for evaluation in evaluations]),
        meaning=meaning,
        MODEL=MODEL,
        TRIVIAL=TRIVIAL,
        REFERENCE=REFERENCE,
        every_clip=every_clip,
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
    kind: str
    picture: str
    error: str | None
    score: float | None


@dataclass(frozen=True)
class ShownClip:
    source: str
    span: str
    frames: list[int]
    """Which of the clip's frames the tiles hold."""
    size: tuple[int, int]
    tiles: list[Tile]


def shown_clips(comparison: Comparison) -> list[tuple[Method | None, list[ShownClip]]]:
    """Clips from the quartiles of the objective, with all predictors. Then each model's worst, with its baselines."""
    order = comparison.worst_first(comparison.models)
    typical = dict.fromkeys(order[len(order) * quarter // (EACH + 1)] for quarter in range(EACH, 0, -1))
    groups: list[tuple[Method | None, list[ShownClip]]] = [
        (None, [_shown(comparison, number, comparison.predictors) for number in typical])
    ]
    for one in comparison.models:
        own = [other for other in comparison.predictors if one.model in other.owners]
        groups.append((one, [_shown(comparison, number, own) for number in comparison.worst_first([one])[:EACH]]))
    return groups


def every_clip(comparison: Comparison) -> dict[str, Any]:
    """For the page's script, which lists a few at a time. Each source's name stands once."""
    abouts, objective = comparison.held_out.descriptions, comparison.objective
    sources = {name: number for number, name in enumerate(sorted({about["source"] for about in abouts}))}
    scored = [one for one in comparison.predictors if one.kind != REFERENCE and objective in one.scores.metrics]
    order = sorted(range(len(abouts)), key=lambda n: (abouts[n]["source"], abouts[n]["times"][0]))
    return {
        "columns": ["Source", "Time", *(one.label for one in scored)],
        "sources": list(sources),
        "sign": 1 if comparison.meaning(objective).higher_is_better else -1,
        "rows": [
            [
                sources[abouts[n]["source"]],
                _span(abouts[n]["times"]),
                *(float(f"{one.scores.metrics[objective][n]:.4g}") for one in scored),
            ]
            for n in order
        ],
    }


def _span(times: Sequence[float]) -> str:
    def clock(seconds: float) -> str:
        minutes, hundredths = divmod(round(seconds * 100), 6000)
        start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
        return f"{start}:{hundredths / 100:05.2f}"

    return f"{clock(times[0])} to {clock(times[-1])}"


def _shown(comparison: Comparison, number: int, predictors: Sequence[Method]) -> ShownClip:
    held_out, first = comparison.held_out, predictors[0].model
    clip = [clip for batch in held_out.batches for clip in batch][number]
    [array] = held_out.clips.load([[clip]])
    models = [one.model for one in predictors if one.kind == MODEL]
    results = {model: predict_batch(model, held_out.protocol, array, number) for model in models}
    rows, shown = {"truth": to_float(to_device(array, first.device))}, {}
    for index, one in enumerate(predictors):
        owner = next(model for model in one.owners if model in results)
        if (frames := results[owner][one.name].frames) is not None:
            rows[str(index)], shown[str(index)] = frames, one  # not by label: a model's folder may be called `blend`
    longest = max(len(batch[0].frames) for batch in held_out.batches)
    times = np.unique(np.linspace(0, longest - 1, MAX_FRAMES).round().astype(int)).tolist()
    held = [min(time, len(clip.frames) - 1) for time in times]  # a shorter clip rests on its last frame
    pictures = {label: to_uint8(frames[0, held]) for label, frames in first.pictures(rows).items()}

    truth = pictures["truth"].astype(np.int16)
    height, width = truth.shape[1:3]
    size = tuple(max(1, side * min(MAX_SIDE, max(height, width)) // max(height, width)) for side in (width, height))
    tiles = []
    for key, picture in pictures.items():
        if (method := shown.get(key)) is None:
            tiles.append(Tile(key, "", _strip(picture, size), None, None))
        else:
            error = _strip(_HEAT[np.abs(picture - truth).mean(-1).round().astype(int)], size)
            score = float(method.scores.metrics[comparison.objective][number])
            tiles.append(Tile(method.label, method.kind, _strip(picture, size), error, score))
    about = held_out.descriptions[number]
    return ShownClip(about["source"], _span(about["times"]), times, (size[0], size[1]), tiles)


def _strip(frames: np.ndarray, size: tuple[int, ...]) -> str:
    stacked = np.concatenate([np.asarray(Image.fromarray(frame).resize(list(size))) for frame in frames])
    Image.fromarray(stacked).save(
        file := io.BytesIO(), "WEBP", lossless=max(size) <= LOSSLESS_UP_TO, quality=88, method=2
    )
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def colour_of(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@dataclass(frozen=True)
class Plot:
    metric: str
    picture: str
    off_scale: list[str]
    has_exact_frames: bool


def curves(comparison: Comparison) -> list[Plot]:
    """A picture for each metric, so that they wrap on a narrow screen."""
    own = comparison.first.scores.curves
    plots = (_plot(comparison, name) for name, values in own.items() if values.shape[1] > 1 and values.any())
    return [plot for plot in plots if plot]


def _plot(comparison: Comparison, metric: str) -> Plot | None:
    """Means over clips, with their 95% intervals shaded. Exact frames and distant baselines would flatten the rest."""
    whole = {one: one.scores.curves[metric] for one in comparison.predictors if metric in one.scores.curves}
    exact = {one: (values > EXACT) & (metric == "psnr") for one, values in whole.items()}
    kept = {one: np.ma.masked_invalid(np.where(exact[one], np.nan, values)) for one, values in whole.items()}
    means = {one: values.mean(0) for one, values in kept.items() if values.count()}
    if not (levels := [mean.mean() for one, mean in means.items() if one.kind == MODEL]):
        return None
    away = {one: min(abs(mean.mean() - level) for level in levels) for one, mean in means.items()}
    sign = {True: 1, False: -1, None: 0}[comparison.meaning(metric).higher_is_better]
    trivial = [one for one in means if one.kind == TRIVIAL]
    strongest = max(trivial, key=lambda one: (sign * means[one].mean(), -away[one]), default=comparison.first)
    near = [one for one in means if away[one] <= max(2 * away.get(strongest, 0), np.abs(levels).max() / 4)]
    with matplotlib.rc_context({"svg.fonttype": "none", "font.family": "sans-serif", "font.size": 10}):
        figure = Figure((3.3, 2.5), layout="constrained")
        axes = figure.subplots()
        for one in near:
            mean, colour = means[one].filled(np.nan), colour_of(comparison.predictors.index(one))
            steps, columns = np.arange(1, len(mean) + 1), kept[one].T
            spread = np.array([(c.count() and comparison.held_out.half_width(c.filled(np.nan))) or 0 for c in columns])
            axes.plot(steps, mean, ".-" if one.kind == MODEL else ".--", color=colour, linewidth=1.6, markersize=3)
            axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.12, linewidth=0)
        low, high = min(means[one].min() for one in near), max(means[one].max() for one in near)
        margin = (high - low) / 4 or 0.01
        axes.set(title=metric, xlabel="scored frame", ylim=(low - margin, high + margin))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="0.92")
        figure.savefig(
            file := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    picture = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
    return Plot(metric, picture, [one.label for one in means if one not in near], any(map(np.any, exact.values())))
