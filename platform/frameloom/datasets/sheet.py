"""A contact sheet: a few frames from each of some sources, as they are stored."""

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ..clips.skeletons import stick_figures
from .dataset import Dataset
from .manifest import SPLITS

SOURCES = {"train": 12, "val": 4, "test": 4}
FRAMES, CELL, CAPTION, COLUMNS, GAP = 5, 112, 16, 2, 10


def contact_sheet(dataset: Dataset) -> np.ndarray:
    """uint8 H×W×3."""
    strips = [strip for split in SPLITS for strip in _strips(dataset, split)]
    width, height = FRAMES * CELL + GAP, CELL + CAPTION + GAP
    sheet = Image.new(
        "RGB", (min(COLUMNS, len(strips)) * width + GAP, -(-len(strips) // COLUMNS) * height + GAP), "white"
    )
    for place, (caption, frames) in enumerate(strips):
        x, y = GAP + place % COLUMNS * width, GAP + place // COLUMNS * height
        ImageDraw.Draw(sheet).text((x, y), " ".join(caption.split())[:95], fill="black")
        for column, (frame, is_dead) in enumerate(frames):
            picture = Image.fromarray(frame if dataset.kind == "video" else stick_figures(frame[None])[0])
            cell = ImageOps.pad(picture, (CELL - 2, CELL - 2), color="white")
            if is_dead:
                ImageDraw.Draw(cell).text((3, 2), "dead", fill="white", stroke_width=2, stroke_fill="red")
            sheet.paste(cell, (x + column * CELL, y + CAPTION))
    return np.asarray(sheet)


def _strips(dataset: Dataset, split: str) -> list[tuple[str, list[tuple[np.ndarray, bool]]]]:
    """Captions, and frames with whether each is dead."""
    rows, kinds = dataset.rows(split)
    sources = np.unique(rows["source"])
    strips = []
    for number in sources[np.unique(np.linspace(0, len(sources) - 1, SOURCES[split]).astype(int))] if len(rows) else ():
        own = np.flatnonzero(rows["source"] == number)
        lengths = kinds["frames"][own].astype(np.int64)
        ends, frames = lengths.cumsum(), []
        for frame in np.unique(np.linspace(0, ends[-1] - 1, FRAMES).astype(int)):
            at = np.searchsorted(ends, frame, side="right")
            within = int(frame - ends[at] + lengths[at])
            [picture] = dataset.frames(rows[own[at]], kind := kinds[own[at]], range(within, within + 1))
            frames.append((picture, bool(kind["dead"])))
        strips.append((f"{split}: {dataset.sources[number].source} ({ends[-1]} frames)", frames))
    return strips
