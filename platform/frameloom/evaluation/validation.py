"""The quick look at held-out clips that a run takes now and then: a few scores, and samples of its results."""

from itertools import zip_longest

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..clips.info import info_of
from ..datasets.dataset import Dataset
from ..errors import OutOfMemory
from ..models.contract import Draws, VideoModel
from ..models.tensors import to_device, to_float, to_uint8
from ..training.memory import short_of_memory
from ..training.timeline import VALIDATION, Event
from .score import MODEL, SEED, score

CLIPS = 3
MARGIN, GAP, WIDTH = 100, 10, 1100
LARGEST_VIDEO = (1920, 1440)


def validate(dataset: Dataset, model: VideoModel, step: int, micro_batch: int | None = None) -> Event:
    """Short of memory, it takes fewer clips at once, which changes no score."""
    batches = held_out_batches(model, dataset, "val", micro_batch)
    try:
        with short_of_memory(model.config, at_once := max(map(len, batches))):
            means = {name: own.means() for name, own in score(model, model.config.validation(), batches).items()}
            samples = np.stack([_fit_for_video(frame) for frame in animation(model, batches)])
    except OutOfMemory:
        if at_once == 1:
            raise
        return validate(dataset, model, step, at_once // 2)
    metrics: dict[str, float] = {}
    for predictor, own in means.items():
        prefix = VALIDATION if predictor == MODEL else f"baseline/{predictor}/"
        metrics |= {prefix + name: value for name, value in own.items()}
    return Event(step, metrics, samples, model.config.concern(means))


def held_out_batches(
    model: VideoModel, dataset: Dataset, split: str, micro_batch: int | None = None
) -> list[np.ndarray]:
    protocol = model.config.validation()
    at_once = min(protocol.batch_size, micro_batch or protocol.batch_size)
    return list(dataset.clips(protocol.clips, split).held_out(protocol.max_clips, at_once))


def write_picture(path: str, model: VideoModel, dataset: Dataset, split: str) -> None:
    """A .png or a .gif."""
    from ..media.writer import write_clip, write_image

    batches = held_out_batches(model, dataset, split)
    if path.lower().endswith(".gif"):
        write_clip(path, animation(model, batches), 4)
    else:
        write_image(path, picture(model, batches))


def picture(model: VideoModel, batches: list[np.ndarray]) -> np.ndarray:
    """For each clip, a labelled row of frames from each source."""
    rows = _preview(model, batches)
    clips = range(len(next(iter(rows.values()))))
    return _sheet([{label: np.hstack(list(frames[clip])) for label, frames in rows.items()} for clip in clips])


def animation(model: VideoModel, batches: list[np.ndarray]) -> list[np.ndarray]:
    """The clips playing side by side, in a labelled row for each source."""
    rows = _preview(model, batches)
    times = range(min(frames.shape[1] for frames in rows.values()))
    return [_sheet([{label: np.hstack(list(frames[:, time])) for label, frames in rows.items()}]) for time in times]


def _fit_for_video(frame: np.ndarray) -> np.ndarray:
    """With even sides, without which browsers play no H.264."""
    (image := Image.fromarray(frame)).thumbnail(LARGEST_VIDEO)
    return np.pad(np.asarray(image), [(0, image.height % 2), (0, image.width % 2), (0, 0)], constant_values=255)


@torch.no_grad()
def _preview(model: VideoModel, batches: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Of clips from the livelier half, since a still clip shows nothing. The model has no say in the choice."""
    longest = max(batches, key=lambda batch: batch.shape[1])
    alike = [pair for one in batches if one.shape[1:] == longest.shape[1:] for pair in zip_longest(one, info_of(one))]
    alike.sort(key=lambda pair: -np.abs(pair[0][-1].astype(np.float32) - pair[0][0]).mean())
    pitch = max(1, len(alike) // (2 * CLIPS))
    chosen = alike[pitch - 1 :: pitch][:CLIPS]
    clips, info = to_float(to_device(np.stack([clip for clip, _ in chosen]), model.device)), [i for _, i in chosen if i]
    at_once, rows = max(map(len, batches)), range(len(clips))  # no more than were scored at once
    parts = [
        model.preview(clips[part], Draws((SEED,), rows[part], model.device, info[part]))
        for part in (slice(at, at + at_once) for at in rows[::at_once])
    ]
    return {label: np.concatenate([to_uint8(part[label]) for part in parts]) for label in parts[0]}


def _sheet(groups: list[dict[str, np.ndarray]]) -> np.ndarray:
    height, width = np.max([strip.shape[:2] for strip in groups[0].values()], 0)
    zoom = min(2, max(1, WIDTH // width))
    pitch = height * zoom + 2
    sheet = Image.new("RGB", (MARGIN + width * zoom, len(groups) * (len(groups[0]) * pitch + GAP) - GAP), "white")
    draw, font, top = ImageDraw.Draw(sheet), ImageFont.load_default(15), 0
    for group in groups:
        for label, strip in group.items():
            sheet.paste(Image.fromarray(strip.repeat(zoom, 0).repeat(zoom, 1)), (MARGIN, top))
            draw.text((6, top + pitch // 2), label, fill="black", font=font, anchor="lm")
            top += pitch
        top += GAP
    return np.asarray(sheet)
