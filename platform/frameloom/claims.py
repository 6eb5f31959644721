"""Keeps a second command off a run or a dataset, from this machine or any other.

A claim is a numbered file, made only if it is absent, and the highest number holds. Its holder rewrites it every few
seconds, and locks a local file that the claim names. On the same machine that lock tells at once whether the holder
lives; from another, one watches the claim for a lease. No clocks are compared.
"""

import _thread
import contextlib
import itertools
import logging
import re
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import RunError, UserError
from .storage import explained, is_local, open_url, write_new, write_whole

log = logging.getLogger(__name__)
BEAT_SECONDS, LEASE_SECONDS = 3.0, 20.0
RELEASED = "released"
_TEXT = re.compile(r"([0-9a-f]{32}) \d+ (\S*)")


@contextlib.contextmanager
def claimed(url: str, advice: str) -> Iterator[None]:
    """`advice` ends the refusal. A holder whose claim is taken over, after it fell silent, is interrupted."""
    claim = _Claim(url, advice)
    with _lock(claim.token):
        try:
            with explained(url):
                claim.acquire()
            with claim.held():
                yield
        finally:
            _lock_path(claim.token).unlink(missing_ok=True)


class _Claim:
    def __init__(self, url: str, advice: str) -> None:
        self.url, self.advice, self.token = url, advice, uuid.uuid4().hex
        self.fs, root = open_url(url)
        self.folder, self.number, self.is_lost = f"{root}/.claims", 0, False

    def acquire(self) -> None:
        while True:
            earlier = self._numbers()
            if earlier and not self._is_abandoned(max(earlier)):
                continue
            self.number = max(earlier, default=0) + 1
            try:
                write_new(self.fs, self._path(self.number), self._text(0))
            except OSError:  # servers differ in how they say that it exists
                if (found := self._read(self.number)) is None:
                    raise
                if not found.startswith(self.token):
                    continue
            for number in earlier:
                with contextlib.suppress(OSError):
                    self.fs.rm_file(self._path(number))
            return

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        done = threading.Event()
        beating = threading.Thread(target=self._beat, args=(done,), daemon=True)
        beating.start()
        try:
            yield
        except (KeyboardInterrupt, RunError):
            if self.is_lost:
                raise RunError(f"Another command took over {self.url} while this one could not be heard.") from None
            raise
        finally:
            done.set()
            # On a thread, so that a server that is away cannot hold the exit up. The claim would then lapse.
            beating.join(2 * BEAT_SECONDS)

    def _beat(self, done: threading.Event) -> None:
        path = self._path(self.number)
        for count in itertools.count(1):
            if done.wait(BEAT_SECONDS):
                break
            with contextlib.suppress(Exception):  # the work itself will meet a lasting fault, and name it
                if max(self._numbers(), default=0) > self.number:
                    self.is_lost = True
                    _thread.interrupt_main()
                    return
                write_whole(self.fs, path, self._text(count))
        with contextlib.suppress(Exception):
            try:
                self.fs.rm_file(path)
            except PermissionError:  # a bucket may allow writing and no deleting
                write_whole(self.fs, path, RELEASED.encode())
            if is_local(self.url):
                Path(self.folder).rmdir()

    def _is_abandoned(self, number: int) -> bool:
        """Raises if its holder lives. False if it went meanwhile."""
        if (first := self._read(number)) == "":  # it is being written, or the disk was full
            time.sleep(BEAT_SECONDS / 3)
            first = self._read(number)
        if first in (None, RELEASED, ""):
            return first is not None
        parts = _TEXT.fullmatch(first or "")
        token, host = parts.groups() if parts else ("", "")
        busy = UserError(f"Another command is working on {self.url}{f', on {host}' if host else ''}. {self.advice}")
        if token and _lock_path(token).exists():
            with contextlib.suppress(PermissionError):  # another user's, which only the lease can judge
                try:
                    _lock(token).acquire(blocking=False).lock.release()
                except Timeout:
                    raise busy from None
                _lock_path(token).unlink(missing_ok=True)
                return True
        log.info("%s is claimed from %s. Taking it over in %g s if that stays silent.", self.url, host, LEASE_SECONDS)
        until = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < until:
            time.sleep(BEAT_SECONDS / 3)
            if (now := self._read(number)) in (None, RELEASED):
                return False
            if now != first:
                raise busy
        return True

    def _numbers(self) -> list[int]:
        names = (path.rpartition("/")[2] for path in self.fs.find(self.folder, maxdepth=1))
        return [int(name) for name in names if name.isdecimal()]

    def _read(self, number: int) -> str | None:
        try:
            return self.fs.cat_file(self._path(number)).decode(errors="replace")
        except FileNotFoundError:
            return None

    def _path(self, number: int) -> str:
        return f"{self.folder}/{number}"

    def _text(self, count: int) -> bytes:
        return f"{self.token} {count} {socket.gethostname()}".encode()


def _lock_path(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"frameloom-claim-{token}")


def _lock(token: str) -> FileLock:
    return FileLock(_lock_path(token))
