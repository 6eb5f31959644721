"""Lists the files of a folder or bucket, and groups them: one input for each video, run of frames, array or tar."""

import fnmatch
import io
import os
import re
import stat
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, NamedTuple

import xxhash
from fsspec import AbstractFileSystem
from PIL import Image

from ...errors import UserError
from ...media.names import (
    PICTURE_FORMATS,
    PICTURE_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    VIDEO_SUFFIXES,
    Unordered,
    in_order,
    is_hidden,
    sequences,
    suffix,
)
from ...storage.files import as_user_error, is_local, open_url
from ..manifest import JOB_RESULTS, MANIFESTS, SHARDS
from .recipe import Recipe

# Never opened. A file with an ending in no list is a video if its content is.
OTHER_SUFFIXES = {
    ".txt", ".md", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml", ".yml", ".html", ".pdf", ".log", ".ini", ".db",
    ".py", ".pyc", ".sh", ".ipynb", ".srt", ".vtt", ".ass", ".xmp", ".aae", ".thm", ".lrv", ".parquet", ".pkl", ".pt",
    ".pth", ".safetensors", ".h5", ".npz", ".mat", ".zip", ".rar", ".7z", ".gz", ".xz", ".bz2", ".mp3", ".wav", ".flac",
    ".m4a", ".aac", ".opus", ".part", ".crdownload", ".cls",
}  # fmt: skip
SIDECARS = {".txt": "caption", ".cls": "label", ".json": "metadata"}  # and the field that each fills
TAR_ENDINGS = (".tar", ".tar.gz", ".tgz")
_ENDINGS = (".tar", ".json", ".json.gz")  # of the files that give a dataset away
STRIP_FRAMES = 5  # a picture at least this many times as wide as high, and exactly so, is taken for a strip

Reader = Literal["video", "maybe-video", "frames", "unordered", "strip", "array", "tar", "human36m", "generated"]


class Listed(NamedTuple):
    """One file. Its `repr` is hashed into stored stamps, so under other names every input would look changed."""

    size: int
    stamp: str
    """Changes when the contents may have. Empty for a file that could not be looked at."""


@dataclass(frozen=True)
class Listing:
    root: str
    """The URL that the paths are relative to."""
    files: dict[str, Listed]
    closed: dict[str, str]
    """Folders that could not be listed, and why."""

    def read(self, path: str, most: int | None = None) -> bytes:
        fs, root = open_url(self.root)
        with as_user_error(f"{self.root}/{path}"):
            return fs.cat_file(f"{root}/{path}", start=0, end=most) if self.files[path].size else b""


def list_source(url: str) -> Listing:
    """Leaves out hidden files, and any dataset that lies within."""
    closed: dict[str, str] = {}
    parent, _, name = url.rpartition("/")
    with as_user_error(url):
        if is_local(url):
            if not stat.S_ISDIR((status := os.stat(url)).st_mode):
                return Listing(parent or "/", {name: _local(status)}, {})
            files = dict(_walk(url, "", {(status.st_dev, status.st_ino)}, closed))
        else:
            fs, root = open_url(url)
            if (info := fs.info(root))["type"] == "file":
                return Listing(parent, {name: _remote(info)}, {})
            found = ((info["name"].removeprefix(root + "/"), info) for info in _below(fs, root))
            files = {
                path: _remote(info)
                for path, info in found
                if info["type"] == "file" and not path.endswith("/") and not any(map(is_hidden, path.split("/")))
            }
    datasets = tuple({place for path in files if path.endswith(_ENDINGS) and (place := _dataset_of(path)) is not None})
    if "" in datasets:
        raise UserError(f"{url} is a dataset already. The videos come first: frameloom shard SOURCE DATASET.")
    if datasets:
        files = {path: file for path, file in files.items() if not path.startswith(datasets)}
    return Listing(url, files, closed)


def _below(fs: AbstractFileSystem, folder: str) -> Iterator[dict]:
    """A bucket's `find` is one listing, which raises. Any other would pass over the folders that fail."""
    if {"s3", "gcs"}.intersection([fs.protocol] if isinstance(fs.protocol, str) else fs.protocol):
        yield from fs.find(folder, detail=True).values()
        return
    for info in fs.ls(folder, detail=True):
        if info["type"] != "directory":
            yield info
        elif (name := info["name"].rstrip("/")) != folder and not is_hidden(name.rpartition("/")[2]):
            yield from _below(fs, name)


def _dataset_of(path: str) -> str | None:
    """The prefix of the dataset that a file belongs to, if its name gives one away."""
    *above, folder, name = f"/{path}".split("/")
    stem, _, ending = name.partition(".")
    if (folder, len(stem), ending) in ((SHARDS, 20, "tar"), (MANIFESTS, 12, "json"), (JOB_RESULTS, 33, "json.gz")):
        return "".join(f"{part}/" for part in above[1:]) if not stem.strip("0123456789abcdef-") else None
    return None


def _walk(
    folder: str, prefix: str, above: set[tuple[int, int]], closed: dict[str, str]
) -> Iterator[tuple[str, Listed]]:
    """Follows links, except those that lead back up."""
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        if not prefix:
            raise
        closed[prefix[:-1]] = f"unreadable folder: {error.strerror}"
        return
    for entry in entries:
        if is_hidden(entry.name):
            continue
        try:
            status = entry.stat()
        except OSError:  # a broken link, which the reader will name
            yield prefix + entry.name, Listed(0, "")
            continue
        if not stat.S_ISDIR(status.st_mode):
            yield prefix + entry.name, _local(status)
        elif (identity := (status.st_dev, status.st_ino)) not in above:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {identity}, closed)


def _local(status: os.stat_result) -> Listed:
    return Listed(status.st_size, f"{status.st_size} {status.st_mtime_ns}")


def _remote(info: dict) -> Listed:
    marks = (info.get(name) for name in ("ETag", "etag", "md5Hash", "LastModified", "mtime", "updated", "created"))
    return Listed(info["size"] or 0, f"{info['size']} {next(filter(None, marks), '')}")


class InputFiles(NamedTuple):
    name: str
    """The source's name. A tar's videos are named below it."""
    reader: Reader
    files: tuple[str, ...]
    cameras: str | None
    size: int
    stamp: str
    sidecars: tuple[str, ...] = ()

    @property
    def paths(self) -> tuple[str, ...]:
        """All that is read for it."""
        return _paths(self.files, self.cameras, self.sidecars)


def _paths(files: Sequence[str], cameras: str | None, sidecars: Sequence[str]) -> tuple[str, ...]:
    return (*files, cameras, *sidecars) if cameras else (*files, *sidecars)


def printable(path: str) -> str:
    """A name in another encoding keeps its odd bytes as escapes."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def matcher(patterns: Sequence[str]) -> Callable[[str], object]:
    """Patterns match at any depth, whatever the case, and `*` also matches a slash."""
    expression = "|".join(fnmatch.translate(pattern) for pattern in patterns) or "(?!)"
    return re.compile(f"(?s:.*/)?(?:{expression})", re.IGNORECASE).match


def find_inputs(listing: Listing, recipe: Recipe) -> list[InputFiles]:
    return by_name(inputs_in(listing, recipe))


def by_name(inputs: Iterable[InputFiles]) -> list[InputFiles]:
    return sorted(inputs, key=lambda each: in_order(each.name))


def inputs_in(listing: Listing, recipe: Recipe) -> Iterator[InputFiles]:
    """In no settled order."""
    paths = list(filter(matcher(recipe.include), listing.files) if recipe.include else listing.files)
    finders = {"tuples": _tuples, "human36m": _human36m, "moving-digits": _generated, "moving-shapes": _generated}
    by_stem, endings = defaultdict(list), tuple(SIDECARS)
    for path in sorted(path for path in listing.files if path.lower().endswith(endings) and suffix(path)):
        by_stem[path.rpartition(".")[0]].append(path)
    for name, reader, files in finders.get(recipe.layout, _by_folder)(listing, paths, recipe):
        cameras = _cameras(listing, files[0], recipe) if reader == "frames" else None
        sidecars: tuple[str, ...] = ()
        if by_stem and reader in ("video", "maybe-video", "array"):
            stems = dict.fromkeys((name, os.path.splitext(name)[0]))
            sidecars = tuple(path for stem in stems for path in by_stem.get(stem, ()))
        listed = [(path, listing.files.get(path)) for path in _paths(files, cameras, sidecars)]
        size = sum([file.size for _, file in listed if file]) if reader != "generated" else 0
        stamp = xxhash.xxh3_64_hexdigest(ascii(listed).encode())
        yield InputFiles(printable(name), reader, tuple(files), cameras, size, stamp, sidecars)


Found = Iterator[tuple[str, Reader, Sequence[str]]]


def _by_folder(listing: Listing, paths: list[str], recipe: Recipe) -> Found:
    pictures, with_videos = defaultdict(list), set()
    for path in paths:
        ending, (folder, _, name) = suffix(path), path.rpartition("/")
        if ending in PICTURE_SUFFIXES or (ending in UNSUPPORTED_SUFFIXES and ending not in VIDEO_SUFFIXES):
            pictures[folder].append(name)
        elif recipe.layout != "auto":
            continue
        elif path.lower().endswith(TAR_ENDINGS):
            yield path, "tar", [path]
        elif ending == ".npy":
            yield path, "array", [path]
        elif ending in VIDEO_SUFFIXES or len(listing.files) == 1:
            with_videos.add(folder)
            yield path, "video", [path]
        elif ending not in OTHER_SUFFIXES:
            yield path, "maybe-video", [path]

    with ThreadPoolExecutor(16) as pool:
        runs_in = {folder: _runs(names) for folder, names in pictures.items()}
        firsts = [_joined(folder, next(iter(runs.values()))[0]) for folder, runs in runs_in.items()]
        kinds = (map if is_local(listing.root) else pool.map)(lambda path: _kind_of(listing, path, recipe), firsts)
        for (folder, names), kind in zip(pictures.items(), kinds, strict=True):
            if kind != "frames":
                yield from ((_joined(folder, name), kind, [_joined(folder, name)]) for name in names)
            elif folder not in with_videos:  # beside videos, pictures are thumbnails or a camera's photos
                runs = runs_in[folder]
                for pattern, run in runs.items():
                    # Pictures with no numbers are posters and logos, unless there is nothing else.
                    if pattern != "*" or recipe.layout == "frames" or (len(pictures) == 1 and not with_videos):
                        name = _joined(folder, pattern) if len(runs) > 1 else folder or listing.root.rpartition("/")[2]
                        yield name, "frames" if pattern else "unordered", [_joined(folder, file) for file in run]


def _runs(names: list[str]) -> dict[str, list[str]]:
    """By pattern. Pictures whose order is not settled have none."""
    try:
        return sequences(names)
    except Unordered:
        return {"": sorted(names)}


def _joined(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _kind_of(listing: Listing, path: str, recipe: Recipe) -> Reader:
    """What a folder's pictures are, judged by the header of its first."""
    if recipe.layout != "auto":
        return "strip" if recipe.layout == "strips" else "frames"
    try:
        data = listing.read(path, None if suffix(path) in (".webp", ".avif", ".tif", ".tiff") else 1 << 18)
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=PICTURE_FORMATS) as image:
            if image.format != "MPO" and getattr(image, "is_animated", False):
                return "video"
            return (
                "strip" if image.width % image.height == 0 and image.width >= STRIP_FRAMES * image.height else "frames"
            )
    except UserError as error:
        if not isinstance(error.__cause__, PermissionError):  # which the reader will meet too, and name
            raise
        return "frames"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # the reader will name the fault
        return "frames"


def _cameras(listing: Listing, first_frame: str, recipe: Recipe) -> str | None:
    *folders, _ = first_frame.split("/")
    if recipe.cameras:
        parent, name = ["", "", *folders][-2:]
        return recipe.cameras.replace("{name}", name).replace("{parent}", parent)
    beside = ("/".join([*place, "transforms.json"]) for place in (folders, folders[:-1]))
    return next((path for path in beside if path in listing.files), None)


def _tuples(listing: Listing, paths: list[str], recipe: Recipe) -> Found:
    """A tuple with any of its files is an input, so that one with a missing file is named."""
    places = set()
    for template in recipe.files:
        before, after = map(re.escape, template.split("{name}"))
        pattern = re.compile(f"((?:.*/)?){before}(.+){after}" if before else f"()(.+){after}", re.DOTALL)
        places |= {found.groups() for found in map(pattern.fullmatch, paths) if found}
    for above, name in places:
        files = [above + template.replace("{name}", name) for template in recipe.files]
        yield above + recipe.files[0].partition("{name}")[0] + name, "frames", files


def _human36m(listing: Listing, paths: list[str], recipe: Recipe) -> Found:
    return ((path.rpartition("/")[0] or ".", "human36m", [path]) for path in filter(matcher(["annot.h5"]), paths))


def _generated(listing: Listing, paths: list[str], recipe: Recipe) -> Found:
    for split, wanted in recipe.generate.items():
        files = sorted(filter(matcher([wanted.file]), paths))[:1] if wanted.file else []
        if files or recipe.layout == "moving-shapes":
            yield from ((f"{split}/{clip:06d}", "generated", files) for clip in range(wanted.clips))
