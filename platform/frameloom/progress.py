"""Progress on stderr: a bar at a terminal, plain lines in a job's log."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 10
T = TypeVar("T")


class Progress:
    """`with Progress("sharding", total) as progress: progress.update(done, "note")`. `total` may be unknown."""

    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total = label, total
        self._first: tuple[float, int] | None = None
        self._last_line = -float("inf")
        self._bar = Bar(
            TextColumn(label, markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def counting(self, items: Iterable[T], size: Callable[[T], int] = lambda item: 1) -> Iterator[T]:
        """The items, each counted once it has been used."""
        done = 0
        for item in items:
            yield item
            self.update(done := done + size(item))

    def update(self, done: int, note: str = "") -> None:
        now = time.monotonic()
        # The rate counts from the first update, so start-up and resumed work do not distort it.
        since, done_then = self._first = self._first or (now, done)
        parts = [f"{done}/{self._total}" if self._total else str(done), note]
        if self._total and done_then < done < self._total:
            left = (self._total - done) * (now - since) / (done - done_then)
            parts.append(f"{timedelta(seconds=round(left))} left")
        text = "  ".join(filter(None, parts))
        if not self._bar.disable:
            self._bar.update(self._task, completed=done, description=text)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES or done == self._total:
            self._last_line = now
            log.info("%s %s", self._label, text)
