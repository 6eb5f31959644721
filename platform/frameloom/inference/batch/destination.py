"""What a batch job keeps in DEST besides outputs: its settings, and a receipt for each output.

A receipt is written before its output. So, however a job ends, a file that no receipt describes is not the job's.
"""

import contextlib
import json
import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import xxhash

from ...datasets.ingest.inputs import Listing, list_source
from ...datasets.manifest import size_if_there
from ...errors import UserError
from ...fields import differences
from ...media.outputs import holds, real_url
from ...storage.files import list_folder, read_if_there
from ...storage.lease import Lease
from ...storage.transfer import REQUESTS
from .videos import Video, folders_of

log = logging.getLogger(__name__)
FOLDER = ".frameloom-batch"
State = Literal["missing", "outdated", "current", "ignored", "edited", "foreign", "taken"]
CONFLICTS: dict[State, str] = {
    "edited": "has been changed since this job wrote it",
    "foreign": "was not written by this job",
    "taken": "was made from a video of another SOURCE",
}


class Receipt(NamedTuple):
    source: str
    """The URL of SOURCE."""
    stamp: str
    """The video's. Empty while an earlier output is being replaced."""
    sizes: list[int]
    """Those that the output may have. None for a file that turned out to be no video."""


@dataclass(frozen=True)
class Destination:
    lease: Lease
    source: str
    """The URL that the videos' paths are relative to."""

    def url_of(self, output: str) -> str:
        return f"{self.lease.url}/{output}"

    def record(self) -> dict[str, Any]:
        return self._read("job.json") or {}

    def keep_record(self, record: Mapping[str, Any]) -> None:
        self._write("job.json", record)

    def own_files(self) -> tuple[dict[str, int], list[str]]:
        """The sizes of the files that have a receipt, and the paths of the others."""
        listing = list_source(self.lease.url)
        for folder, reason in listing.closed.items():
            raise UserError(f"Cannot look into {self.url_of(folder)}: {reason}.")
        receipts = list_folder(f"{self.lease.url}/{FOLDER}")
        own = {path: file.size for path, file in listing.files.items() if _receipt_of(path) in receipts}
        return own, sorted(listing.files.keys() - own.keys())

    def states(self, videos: list[Video], sizes: Mapping[str, int]) -> list[State]:
        def state(video: Video) -> State:
            is_known = video.output in sizes or not video.is_sure
            return self._state(video, sizes.get(video.output)) if is_known else "missing"

        with ThreadPoolExecutor(REQUESTS) as pool:
            return list(pool.map(state, videos))

    def state_now(self, video: Video) -> State:
        return self._state(video, size_if_there(self.url_of(video.output)))

    def conflict(self, video: Video, state: State) -> str:
        return f"{self.url_of(video.output)} {CONFLICTS[state]}"

    def place(self, video: Video, file: Path) -> State:
        """Makes `file` the video's output, unless something has come in the way. Returns what was there."""
        url, size = self.url_of(video.output), file.stat().st_size
        if (state := self._state(video, earlier := size_if_there(url))) in CONFLICTS:
            return state
        receipt = Receipt(self.source, video.stamp, [size])
        meanwhile = receipt if earlier is None else Receipt(self.source, "", [earlier, size])
        self._write(_receipt_of(video.output), meanwhile._asdict())
        self.lease.write(url, file)
        if meanwhile is not receipt:
            self._write(_receipt_of(video.output), receipt._asdict())
        return state

    def ignore(self, video: Video) -> None:
        self._write(_receipt_of(video.output), Receipt(self.source, video.stamp, [])._asdict())

    def _state(self, video: Video, size: int | None) -> State:
        if size is None and video.is_sure:
            return "missing"
        fields = self._read(_receipt_of(video.output))
        receipt = Receipt(**fields) if fields else Receipt("", "", [])
        if size is None:
            return "ignored" if (receipt.stamp, receipt.sizes) == (video.stamp, []) else "missing"
        if size not in receipt.sizes:
            return "edited" if receipt.sizes else "foreign"
        if receipt.stamp == video.stamp:
            return "current"
        return "outdated" if receipt.source == self.source else "taken"

    def _read(self, name: str) -> Any:
        if (data := read_if_there(url := f"{self.lease.url}/{FOLDER}/{name}")) is None:
            return None
        with contextlib.suppress(ValueError):
            return json.loads(data)
        raise UserError(f"{url} is damaged, so it is not known what this folder holds. Choose another DEST.")

    def _write(self, name: str, fields: Mapping[str, Any]) -> None:
        self.lease.write(f"{self.lease.url}/{FOLDER}/{name}", json.dumps(fields).encode())


def _receipt_of(output: str) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(output).encode())


def without_outputs(listing: Listing, dest: str) -> tuple[Listing, set[str]]:
    """DEST may lie in SOURCE, or a link may lead there. Also gives what was left out, by its path within DEST."""
    dest = real_url(dest)
    places = {path: real_url(f"{listing.root}/{path}") for path in listing.files}
    inside = {path: place.removeprefix(f"{dest}/") for path, place in places.items() if holds(dest, place)}
    files = {path: file for path, file in listing.files.items() if path not in inside}
    return Listing(listing.root, files, listing.closed), set(inside.values())


def survey(
    dest: Destination, videos: list[Video], settings: Mapping[str, Any], in_source: Iterable[str]
) -> dict[Video, State]:
    """What DEST has of each video. Refuses a job that would mix its outputs with others, or overwrite any."""
    own, others = dest.own_files()
    url, record, foreign = dest.lease.url, dest.record(), set(others)
    if own and (changes := differences(record.get("settings", {}), settings)):
        raise UserError(
            f"{url} holds outputs of {record.get('model')} with other settings: {'; '.join(changes)}. "
            "Give that model and those settings to go on, or choose another DEST."
        )
    if lost := foreign.intersection(in_source):
        raise UserError(f"{url} holds files of SOURCE, such as {min(lost)}. Choose a DEST of its own.")

    states = dict(zip(videos, dest.states(videos, own), strict=True))
    folders = {folder for path in (*own, *others) for folder in folders_of(path)}
    for video, state in states.items():
        if video.output in folders or foreign.intersection((video.output, *folders_of(video.output))):
            state = "foreign"
        if state in ("foreign", "taken"):
            raise UserError(
                f"{dest.conflict(video, state)}, and is in the way of {video.name}. Move it, or choose another DEST."
            )
    if others:
        log.warning("%s also holds files that this job did not write (%d), such as %s.", url, len(others), others[0])
    return states
