"""The videos of a SOURCE, and the names of their outputs."""

import sys
from pathlib import PurePosixPath
from typing import NamedTuple

import xxhash

from ...datasets.ingest.inputs import Listing, find_inputs
from ...datasets.ingest.recipe import Recipe
from ...errors import UserError
from ...media.names import PICTURE_SUFFIXES, VIDEO_SUFFIXES, in_order, suffix

ENDING = ".mp4"
SUFFIXES = {"picture": PICTURE_SUFFIXES | VIDEO_SUFFIXES, "poses": {".npy"}, "cameras": {".txt", ".kitti"}}
"""For a task whose last input is no video."""


class Video(NamedTuple):
    path: str
    """Of a file or a folder of frames, within SOURCE. Empty where SOURCE itself holds the frames."""
    output: str
    """Within DEST."""
    size: int
    stamp: str
    """Changes when the contents may have."""
    is_sure: bool
    """False for a file with an unknown ending, which counts only if its content is a video."""

    @property
    def name(self) -> str:
        return self.path or "."


def find_videos(listing: Listing, kind: str) -> list[Video]:
    """Those that `frameloom shard` would find. Refuses two that would share an output."""
    files: dict[str, list[str]] = {}
    unsure = set()
    if kind in SUFFIXES:
        files = {path: [path] for path in sorted(listing.files, key=in_order) if suffix(path) in SUFFIXES[kind]}
    else:
        for one in find_inputs(listing, Recipe()):
            if one.reader in ("frames", "unordered"):
                files.setdefault(one.files[0].rpartition("/")[0], []).extend(one.files)
            elif one.reader in ("video", "maybe-video"):
                files[one.files[0]] = [one.files[0]]
                unsure |= set(one.files) if one.reader == "maybe-video" else set()

    videos = []
    for path, own in files.items():
        has_ending = own == [path] and path not in unsure
        stem = path.removesuffix(PurePosixPath(path).suffix) if has_ending else path or listing.root.rpartition("/")[2]
        stamp = xxhash.xxh3_64_hexdigest(ascii([(file, listing.files[file].stamp) for file in own]).encode())
        size = sum(listing.files[file].size for file in own)
        videos.append(Video(path, stem + ENDING, size, stamp, path not in unsure))
    _refuse_clashes(videos)
    return videos


def _refuse_clashes(videos: list[Video]) -> None:
    """One output may also take the name of the folder that another lies in."""
    fold = str.casefold if sys.platform == "darwin" else str
    owners: dict[str, Video] = {}
    for video in videos:
        owners.setdefault(fold(video.output), video)
    for video in videos:
        for place in (video.output, *folders_of(video.output)):
            if (other := owners.get(fold(place), video)) is not video:
                raise UserError(f"{other.name} and {video.name} would share the output's name {place}. Rename one.")


def folders_of(path: str) -> list[str]:
    return [path[:at] for at, letter in enumerate(path) if letter == "/"]


def longest_first(videos: list[Video]) -> list[Video]:
    """Only those that could keep one worker busy after the others. The rest stay mixed, so the time left is fair."""
    large = sum(video.size for video in videos) / 100
    return sorted(videos, key=lambda video: -video.size if video.size > large else 0)
