"""One request's work, from its uploads to a file on disk, and the threads that do it."""

import asyncio
import logging
import queue
import shutil
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from ..clips.footage import Footage, Frame
from ..errors import Stopped, UserError
from ..media.limits import OverCap, check_length
from ..models.contract import VideoModel
from ..models.spec import TrainConfig
from ..models.task import Result
from .allowance import MIB, Limits
from .files import Watcher, apply, open_inputs
from .form import worded
from .monitor import CRASHED, log_crash
from .options import chosen

T = TypeVar("T")
MAX_FILES = 64
LARGEST_PICTURES = 8
"""A request's pictures are all held at once, so together they may have the pixels of this many of the largest."""


class Job(Watcher):
    """Its thread writes these attributes, and the event loop reads them."""

    def __init__(self, config: TrainConfig, form: Any, limits: Limits) -> None:
        self._config, self._form, self._limits = config, form, limits
        self._task, self._encoding = chosen(config.task, dict(form))
        self._scratch = tempfile.TemporaryDirectory(prefix="frameloom-")
        self.output = Path(self._scratch.name, "out", f"result.{form.format}")
        self._files: dict[str, list[str]] = {}
        self._names = {str(self.output): "the result", self._scratch.name: ""}
        self._stop, self._pixels = threading.Event(), 0
        self._step: Future[None] | None = None
        self.has_begun = False
        self.done = 0
        self.total: int | None = None
        self.facts: dict[str, Any] = {}
        self.source: dict[str, Any] | None = None
        """The input that the result keeps time with, and how many times as long each moment lasts."""
        self.notes: list[dict[str, str]] = []
        self.failure: dict[str, Any] | None = None

    def start(self, threads: ThreadPoolExecutor, work: Callable[[], None]) -> Future[None]:
        self._step = threads.submit(self._guarded, work)
        return self._step

    def close(self) -> None:
        """Stops the work at its next frame, and then removes its files."""
        self._stop.set()
        if self._step is None or self._step.cancel():
            self._scratch.cleanup()
        else:
            self._step.add_done_callback(lambda _: self._scratch.cleanup())

    def size_up(self) -> None:
        """Refuses what `run` would refuse on opening the files."""
        with open_inputs(self._task, self._config, self._saved(), self):
            self._pixels = 0

    def run(self, model: VideoModel) -> None:
        self.has_begun, files, output = True, self._saved(), str(self.output)
        notes, log = _Notes(lambda text: self.notes.append(worded(text, self._names))), logging.getLogger("frameloom")
        log.addHandler(notes)
        try:
            self.facts = apply(self._task, self._config, lambda: model, files, output, self._encoding, watcher=self)
        finally:
            log.removeHandler(notes)
        self._check_bytes(self.output.stat().st_size)
        del self.facts["output"]
        if self.notes:
            self.facts["notes"] = [note["detail"] for note in self.notes]

    def opened(self, value: T) -> T:
        self._check_stop()
        if isinstance(value, Footage) and self._task.reads_to_the_end():
            check_length(value.name, 0, value.length or 0)
        if isinstance(value, np.ndarray) and value.dtype == np.uint8:
            self._pixels += value.size // 3
            if self._pixels > (most := LARGEST_PICTURES * self._limits.pixels):
                raise OverCap(f"Together the pictures are past this server's limit of {most:,} pixels.")
        return value

    def reading(self, frames: Iterator[T]) -> Iterator[T]:
        for frame in frames:
            self._check_stop()
            yield frame

    def writing(self, frames: Iterator[Frame], result: Result) -> Generator[Frame, None, None]:
        self.total = result.length
        for name, paths in self._files.items():
            if result.source and result.source.name in paths:
                self.source = {"field": name, "slow": float(result.slow)}
        for frame in frames:
            self._check_stop()
            if self.output.suffix == ".npy":  # its size is known from the first frame
                self._check_bytes(frame.picture.nbytes * max(self.done + 1, self.total or 0))
            else:
                self._check_bytes(sum(file.stat().st_size for file in self.output.parent.glob("*/*")))
            yield frame
            self.done += 1

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _check_bytes(self, size: int) -> None:
        if size > (most := self._limits.result_bytes):
            raise OverCap(f"The result would be larger than this server's limit of {most / MIB:g} MiB.")

    def _guarded(self, work: Callable[[], None]) -> None:
        """No exception leaves the thread, since its traceback would keep the frames and the decoders alive."""
        try:
            work()
        except Exception as error:
            if self._stop.is_set():  # nobody waits, and the uploads may have been closed under it
                return
            if isinstance(error, UserError) and not _is_our_disk(error.__cause__):
                self.failure = {"status": 413 if isinstance(error, OverCap) else 400, **worded(str(error), self._names)}
            else:
                log_crash()
                self.failure = {"status": 500, **worded(CRASHED)}

    def _saved(self) -> dict[str, list[str]]:
        """Each upload is named after its field: a client's file name is never used as a path."""
        for one in self._config.task.inputs:
            if one.name in self._files or (given := getattr(self._form, one.name)) is None:
                continue
            if len(uploads := given if isinstance(given, list) else [given]) > MAX_FILES:
                raise UserError(f"--{one.name} takes at most {MAX_FILES} files.")
            for number, upload in enumerate(uploads, 1):
                ending = Path(upload.filename or "").suffix.lower()
                is_plain = ending[1:].isalnum() and ending.isascii() and len(ending) < 8
                path = f"{self._scratch.name}/{one.name}-{number}{ending * is_plain}"
                with open(path, "wb") as file, upload.file:
                    shutil.copyfileobj(upload.file, file)
                self._files.setdefault(one.name, []).append(path)
                self._names[path] = (upload.filename or one.name)[-100:]
        return self._files


def _is_our_disk(cause: BaseException | None) -> bool:
    return isinstance(cause, OSError) and type(cause).__module__ == "builtins"


class _Notes(logging.Handler):
    """Passes on what the thread that made it logs."""

    def __init__(self, take: Callable[[str], None]) -> None:
        super().__init__(logging.INFO)
        self._take, self._thread = take, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self._take(record.getMessage())


class Replicas:
    """Each copy of the model computes one job at a time. `jobs` holds those in work, and then those that wait."""

    def __init__(self, models: Sequence[VideoModel], threads: int) -> None:
        self.count, self.jobs = len(models), list[Job]()
        self._idle = queue.SimpleQueue[VideoModel]()
        for model in models:
            self._idle.put(model)
        self._workers = ThreadPoolExecutor(self.count, initializer=torch.set_num_threads, initargs=(threads,))
        self._door = ThreadPoolExecutor(1)

    async def do(self, job: Job) -> None:
        def run() -> None:
            model = self._idle.get()
            try:
                job.run(model)
            finally:
                self._idle.put(model)

        self.jobs.append(job)
        try:
            if len(self.jobs) > self.count:  # so that it does not wait its turn only to be refused
                await asyncio.wrap_future(job.start(self._door, job.size_up))
            if not job.failure:
                await asyncio.wrap_future(job.start(self._workers, run))
        finally:
            self.jobs.remove(job)

    def ahead_of(self, job: Job) -> int:
        return self.jobs.index(job) if job in self.jobs and not job.has_begun else 0
