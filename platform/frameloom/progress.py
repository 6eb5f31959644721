"""Progress on stderr: a bar at a terminal, one line that is rewritten in a notebook, plain lines in a job's log."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import ClassVar, Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES, SECONDS_BETWEEN_REWRITES = 10, 0.5
T = TypeVar("T")


class Progress:
    """`with Progress("sharding", total) as progress: progress.update(done, "note")`. `total` may be unknown."""

    relay: ClassVar[Callable[[tuple[str, int | None, int, str] | None], None] | None] = None
    """In a process whose caller does the showing, it gets each label, total, count and note, and None at the end."""

    def __init__(self, label: str, total: int | None, say: Callable[[str], None] = log.info) -> None:
        self._label, self._total, self._say = label, total, say
        self._first: tuple[float, int] | None = None
        self._last_line, self._open_line = -float("inf"), ""
        has_screen = not Progress.relay and threading.current_thread() is threading.main_thread()
        self._in_notebook = has_screen and type(sys.stderr).__module__.startswith("ipykernel")
        self._bar = Bar(
            TextColumn(label, markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            redirect_stdout=False,
            refresh_per_second=2,
            disable=self._in_notebook or not (has_screen and sys.stderr.isatty()),
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if Progress.relay:
            Progress.relay(None)
        if not self._bar.disable:
            self._bar.stop()
        if self._open_line:
            print(file=sys.stderr, flush=True)

    def make_room(self) -> None:
        """For a message. A bar does so by itself."""
        if self._open_line:
            self._rewrite("")
            print(end="\r", file=sys.stderr)

    def _rewrite(self, line: str) -> None:
        print("\r" + line.ljust(len(self._open_line)), end="", file=sys.stderr, flush=True)
        self._open_line = line

    def counting(self, items: Iterable[T], size: Callable[[T], int] = lambda item: 1) -> Iterator[T]:
        """The items, each counted once it has been used."""
        done = 0
        for item in items:
            yield item
            self.update(done := done + size(item))

    def update(self, done: int, note: str = "") -> None:
        if Progress.relay:
            Progress.relay((self._label, self._total, done, note))
            return
        now = time.monotonic()
        # The rate counts from the first update, so start-up and resumed work do not distort it.
        since, done_then = self._first = self._first or (now, done)
        parts = [f"{done}/{self._total}" if self._total else str(done), note]
        if self._total and done_then < done < self._total:
            left = (self._total - done) * (now - since) / (done - done_then)
            parts.append(f"{timedelta(seconds=round(left))} left")
        text = "  ".join(filter(None, parts))
        pause = SECONDS_BETWEEN_REWRITES if self._in_notebook else SECONDS_BETWEEN_LINES
        if not self._bar.disable:
            self._bar.update(self._task, completed=done, description=text)
        elif now - self._last_line >= pause or done == self._total:
            self._last_line = now
            (self._rewrite if self._in_notebook else self._say)(f"{self._label} {text}")
