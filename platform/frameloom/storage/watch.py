"""Tells the user when storage is away or slow. Workers wait for it too, but their logs are not shown."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

from .files import is_local, open_url

log = logging.getLogger(__name__)
SECONDS_BETWEEN_PROBES, SLOW_SECONDS = 3, 1.5


@contextlib.contextmanager
def watching(*urls: str) -> Iterator[None]:
    done = threading.Event()
    if remote := next((url for url in urls if not is_local(url)), None):
        threading.Thread(target=_watch, args=(remote, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(url: str, done: threading.Event) -> None:
    slow_in_a_row = 0
    while not done.wait(SECONDS_BETWEEN_PROBES):
        began = time.monotonic()
        with contextlib.suppress(Exception):  # the client itself announces an outage; a missing key is the usual answer
            fs, root = open_url(url)
            fs.cat_file(f"{root}/.probe", start=0, end=1)
        seconds = time.monotonic() - began
        slow_in_a_row = slow_in_a_row + 1 if seconds > SLOW_SECONDS else 0
        if slow_in_a_row % 20 == 2:
            log.warning("Storage is slow: a request took %.1f s. Training waits for it where it must.", seconds)
