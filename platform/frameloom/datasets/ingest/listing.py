"""The files of a source: a folder, one file, or the same in a bucket."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fsspec import AbstractFileSystem

from ...errors import UserError
from ...media.names import is_hidden
from ...storage.files import as_user_error, is_local, open_url
from ..manifest import MANIFESTS, RECEIPTS, SHARDS


class Listed(NamedTuple):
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
    datasets = tuple({place for path in files if (place := _dataset_of(path)) is not None})
    if "" in datasets:
        raise UserError(f"{url} is a dataset already. The videos come first: frameloom shard SOURCE DATASET.")
    return Listing(url, {path: file for path, file in files.items() if not path.startswith(datasets)}, closed)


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
    if (folder, len(stem), ending) in ((SHARDS, 20, "tar"), (MANIFESTS, 12, "json"), (RECEIPTS, 33, "json.gz")):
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
