"""Holds a model, and turns one video after another into its output."""

import contextlib
import hashlib
import logging
import logging.handlers
import sys
import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ...clips.footage import Frame
from ...errors import UserError
from ...media.limits import NotAVideo, Unusable
from ...models.folder import read_config
from ...models.task import Result, Task
from ..files import Watcher, apply, fetched
from ..options import Encoding
from .destination import CONFLICTS, Destination
from .videos import ENDING, Video

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Job:
    """All that a worker needs. It holds the bytes of the model and the other inputs, so that none can change."""

    task: Task
    encoding: Encoding
    model: Mapping[str, bytes]
    """The files of its folder."""
    varied: str
    """The input that each video stands for."""
    inputs: Mapping[str, Sequence[str]]
    """The others, as paths in `files`."""
    files: Mapping[str, bytes]
    dest: Destination

    def settings(self) -> dict[str, Any]:
        """All that decides an output, but for its video. Defaults are left out, so a new option changes nothing."""
        contents = {"model": list(self.model.values())} | {
            name: [data for path, data in self.files.items() if path.partition("/")[0] in paths]
            for name, paths in self.inputs.items()
        }
        settings: dict[str, Any] = {"command": self.task.command}
        for name, own in contents.items():
            digests = b"".join(hashlib.sha256(data).digest() for data in own)
            settings[f"{name}_checksum"] = hashlib.sha256(digests).hexdigest()[:16]
        for options in (self.task, self.encoding):
            settings |= options.model_dump(mode="json", exclude_defaults=True)
        return settings


class Outcome(NamedTuple):
    source: str
    state: Literal["done", "failed", "ignored"]
    reason: str = ""
    warnings: Sequence[str] = ()


class _Quiet(Watcher):
    def writing(self, frames: Iterator[Frame], result: Result) -> Generator[Frame, None, None]:
        yield from frames


class Worker:
    def __init__(self, job: Job, device: "torch.device") -> None:
        from ...models.weights import read_model

        self._job = job
        with _unpacked(job.model) as folder:
            self._config, self._model = read_config(folder), read_model(folder, device)

    def __call__(self, video: Video) -> Outcome:
        """Safe to repeat. A fault of the video is an outcome; one of DEST is raised, since all would meet it."""
        dest = self._job.dest
        if dest.state_now(video) == "current":  # by a worker that died before it could say so
            return Outcome(video.name, "done")
        with _unpacked(self._job.files) as folder:
            try:
                with _warnings() as warnings:
                    made = self._make(video, folder)
            except Exception as error:  # a plug-in's code may raise anything
                cause = error.__cause__ if isinstance(error.__cause__, Unusable) else error
                if isinstance(cause, NotAVideo) and not video.is_sure:
                    dest.ignore(video)
                    return Outcome(video.name, "ignored")
                return Outcome(video.name, "failed", _reason(cause, folder))
            if (state := dest.place(video, made)) in CONFLICTS:
                return Outcome(video.name, "failed", dest.conflict(video, state))
        return Outcome(video.name, "done", "", warnings)

    def _make(self, video: Video, folder: Path) -> Path:
        job, made = self._job, folder / f"output{ENDING}"
        urls = {name: [str(folder / path) for path in paths] for name, paths in job.inputs.items()}
        urls.setdefault(job.varied, []).append(f"{job.dest.source}/{video.path}".removesuffix("/"))
        with fetched(urls) as files:
            apply(job.task, self._config, lambda: self._model, files, str(made), job.encoding, watcher=_Quiet())
        return made


def _reason(error: BaseException, folder: Path) -> str:
    if isinstance(error, Unusable) and not error.path.startswith(str(folder)):
        return error.reason
    text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return text.replace(f"{folder}/", "")


@contextlib.contextmanager
def _unpacked(files: Mapping[str, bytes]) -> Iterator[Path]:
    """Nothing stays on disk between videos, since Ray gives an actor no chance to clean up."""
    with tempfile.TemporaryDirectory(prefix="frameloom-batch-") as scratch:
        for path, data in files.items():
            Path(scratch, path).parent.mkdir(exist_ok=True)
            Path(scratch, path).write_bytes(data)
        yield Path(scratch)


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
    """Takes the place of the log, so that the caller can tell them with the video's name."""
    log, held, warnings = logging.getLogger("frameloom"), logging.handlers.BufferingHandler(sys.maxsize), list[str]()
    usual, log.handlers = log.handlers, [held]
    try:
        yield warnings
    finally:
        log.handlers = usual
        warnings += [record.getMessage() for record in held.buffer if record.levelno >= logging.WARNING]
