"""Holds a model, and turns one video after another into its output."""

import contextlib
import logging
import logging.handlers
import sys
import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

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

MODEL = "model"


@dataclass(frozen=True)
class Job:
    """All that a worker needs. It holds the bytes of the model and the other inputs, so that none can change."""

    task: Task
    encoding: Encoding
    varied: str
    """The input that each video stands for."""
    inputs: Mapping[str, Sequence[str]]
    """The others, as paths in `files`."""
    files: Mapping[str, bytes]
    """By relative path. The model's lie in the folder `MODEL`."""
    dest: Destination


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

        self._job, self._scratch = job, tempfile.TemporaryDirectory(prefix="frameloom-batch-")
        self._folder = Path(self._scratch.name)
        for path, data in job.files.items():
            (self._folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / path).write_bytes(data)
        self._config, self._model = read_config(self._folder / MODEL), read_model(self._folder / MODEL, device)

    def close(self) -> None:
        self._scratch.cleanup()

    def __call__(self, video: Video) -> Outcome:
        """Safe to repeat. A fault of the video is an outcome; one of DEST is raised, since all would meet it."""
        dest, made = self._job.dest, self._folder / f"output{ENDING}"
        if dest.state_now(video) == "current":  # by a worker that died before it could say so
            return Outcome(video.name, "done")
        try:
            with _warnings() as warnings:
                self._make(video, made)
        except Exception as error:  # a plug-in's code may raise anything
            cause = error.__cause__ if isinstance(error.__cause__, Unusable) else error
            if isinstance(cause, NotAVideo) and not video.is_sure:
                dest.ignore(video)
                return Outcome(video.name, "ignored")
            return Outcome(video.name, "failed", self._reason(cause))
        if (state := dest.place(video, made)) in CONFLICTS:
            return Outcome(video.name, "failed", dest.conflict(video, state))
        return Outcome(video.name, "done", "", warnings)

    def _make(self, video: Video, made: Path) -> None:
        job = self._job
        urls = {name: [str(self._folder / path) for path in paths] for name, paths in job.inputs.items()}
        urls.setdefault(job.varied, []).append(f"{job.dest.source}/{video.path}".removesuffix("/"))
        with fetched(urls) as files:
            apply(job.task, self._config, lambda: self._model, files, str(made), job.encoding, watcher=_Quiet())

    def _reason(self, error: BaseException) -> str:
        if isinstance(error, Unusable) and not error.path.startswith(str(self._folder)):
            return error.reason
        text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        return text.replace(f"{self._folder}/", "")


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
