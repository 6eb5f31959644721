"""One short, small shot from a folder, file or bucket, found without sharding it."""

import logging
import math
import tempfile
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import numpy as np

from ..clips.cuts import REPEAT, mark_cuts, thumbnail
from ..errors import UserError
from ..media.reader import Video, open_frames, open_video
from ..storage.files import absolute_url, as_user_error, is_local, open_url
from .ingest.inputs import InputFiles, find_inputs, list_source
from .ingest.recipe import Recipe

log = logging.getLogger(__name__)
FRAMES, MIN_FRAMES, MAX_RATE = 50, 12, 30
MIN_SIDE, MAX_SIDE = 32, 640
MAX_TRIED, MAX_FRAMES_READ, MAX_DOWNLOAD = 10, 500, 256 << 20


@dataclass(frozen=True)
class Excerpt:
    source: str
    frames: list[np.ndarray]
    """uint8 H×W×3, with even sides."""
    rate: Fraction


def first_excerpt(source: str, start: float = 0) -> Excerpt | None:
    """The first shot after `start` seconds in which something moves, in the first video that has one."""
    listing = list_source(absolute_url(source))
    inputs = [
        one
        for one in find_inputs(listing, Recipe())
        if one.reader in ("video", "frames") and (is_local(listing.root) or one.size <= MAX_DOWNLOAD)
    ]
    for one in inputs[:MAX_TRIED]:
        try:
            return _excerpt_of(listing.root, one, start)
        except UserError as error:
            log.info("Not showing %s. %s", one.name, error)
    return None


def _excerpt_of(root: str, one: InputFiles, start: float) -> Excerpt:
    files = [f"{root}/{path}" for path in one.files[:MAX_FRAMES_READ]]
    with tempfile.TemporaryDirectory() as folder:
        if not is_local(root):
            files = [_download(url, f"{folder}/{number}") for number, url in enumerate(files)]
        if one.reader == "frames":
            return _moving_shot(one.name, open_frames(one.name, files), start)
        with open_video(files[0]) as video:
            return _moving_shot(one.name, video, start)


def _download(url: str, copy: str) -> str:
    fs, path = open_url(url)
    with as_user_error(url):
        fs.get_file(path, copy)
    return copy


def _moving_shot(name: str, video: Video, start: float) -> Excerpt:
    scale = min(1, MAX_SIDE / max(video.width, video.height))
    width, height = (2 * round(side * scale / 2) for side in (video.width, video.height))
    if min(width, height) < MIN_SIDE:
        raise UserError("It is too small or too narrow.")
    rate = video.rate / math.ceil(video.rate / MAX_RATE)
    timed = islice(video.frames((width, height), fps=rate), MAX_FRAMES_READ)
    shot: list[np.ndarray] = []
    for follows_cut, frame in mark_cuts((frame for seconds, frame in timed if seconds >= start), np.asarray):
        if follows_cut or len(shot) == FRAMES:
            if _moves(shot):
                break
            shot = []
        shot.append(frame)
    if not _moves(shot):
        raise UserError(f"It does not begin with a moving shot of {MIN_FRAMES} frames.")
    return Excerpt(name, shot, rate)


def _moves(shot: list[np.ndarray]) -> bool:
    """Black leaders and title cards do not."""
    small = np.array([thumbnail(frame) for frame in shot], np.int16)
    return len(shot) >= MIN_FRAMES and bool(np.abs(np.diff(small, axis=0)).mean() > REPEAT)
