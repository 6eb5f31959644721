"""How long to wait for a server or a node. A first contact fails at once, so that a mistyped address is told soon;
work that is under way outlasts an outage. The setting travels to workers in the environment.
"""

import contextlib
import logging
import math
import os
import random
import time
from collections.abc import Iterator
from typing import ClassVar

from ..errors import UserError

log = logging.getLogger(__name__)
SECONDS, SECONDS_BETWEEN_NOTICES = 600, 20
_ACTIVE = "FRAMELOOM_RETRY_SECONDS"


def wait_limit() -> float:
    """What the user allows, in seconds."""
    text = os.environ.get("FRAMELOOM_WAIT_SECONDS") or str(SECONDS)
    if not text.isdecimal():
        raise UserError(f"FRAMELOOM_WAIT_SECONDS must be a whole number, not {text}.")
    return int(text)


def retry_seconds() -> float:
    """In seconds; 0 outside `retrying`."""
    return float(os.environ.get(_ACTIVE) or 0)


@contextlib.contextmanager
def retrying(seconds: float | None = None) -> Iterator[None]:
    """Without `seconds`, the setting of a surrounding block holds."""
    before = os.environ.get(_ACTIVE, "")
    os.environ[_ACTIVE] = before or str(wait_limit()) if seconds is None else str(seconds)
    try:
        yield
    finally:
        os.environ[_ACTIVE] = before


class Backoff:
    """The pauses between the attempts at one request, for up to `seconds`."""

    # Shared, so that many requests that wait at once give each notice once.
    _noticed_at: ClassVar[dict[str, float]] = {}
    _down: ClassVar[set[str]] = set()

    def __init__(self, server: str, seconds: float) -> None:
        self._server, self._seconds = server, seconds
        self._until, self._pause = time.monotonic() + seconds, 0.25

    def pause_after(self, error: Exception, notice: str) -> float:
        """In seconds. Raises `error` once the time is up."""
        if (now := time.monotonic()) >= self._until:
            raise error
        if now > self._noticed_at.get(notice, -math.inf) + SECONDS_BETWEEN_NOTICES:
            self._noticed_at[notice] = now
            self._down.add(self._server)
            log.warning("%s Waiting for it, for up to %g s.", notice, self._seconds)
        self._pause = min(4, 2 * self._pause)
        return self._pause * random.uniform(0.5, 1)

    def answered(self) -> None:
        if self._server in self._down:
            self._down.discard(self._server)
            log.info("%s answers again.", self._server)
