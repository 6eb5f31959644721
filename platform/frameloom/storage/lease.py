"""One writer at a time for a run, a sweep or a dataset, on this machine or any other.

A lease is a numbered file in `.claims/`, made only if it is absent, and the highest number holds. Numbers only grow,
so a holder that was superseded finds out however late it wakes. The holder rewrites its file every few seconds, and
another command takes over once it has watched the file stand still. No clocks are compared for that.
"""

import contextlib
import fcntl
import functools
import itertools
import logging
import os
import re
import shutil
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from ..errors import RunError, UserError
from .files import absolute_url, as_user_error, is_local, list_folder, open_url, read_if_there, write_new, write_whole
from .retry import wait_limit

log = logging.getLogger(__name__)
BEAT_SECONDS, LEASE_SECONDS = 2.0, 20.0
FOLDER, RELEASED = ".claims", b"released"
_HEARTBEAT = re.compile(rb"([0-9a-f]{32}) \d+ (\S*)")
_stood_still: set[bytes] = set()
"""Heartbeats that this process has watched in vain. None is ever written twice."""


class LeaseLost(RunError):
    """Another command has taken over."""


@dataclass(frozen=True)
class Lease:
    """The right to change what lies under `url`. Workers get a copy."""

    url: str
    number: int
    token: str

    def check(self) -> None:
        """Raises unless this is still the lease. Storage that cannot be read is no proof, and raises too."""
        own = read_if_there(_file(self.url, self.number)) or b""
        if not own.startswith(self.token.encode()) or _newest(self.url) != self.number:
            raise LeaseLost(f"Another command took over {self.url} while this one was silent, so this one stops.")

    def scratch(self, name: str = "") -> str:
        """A URL for temporary files, new unless named. The next holder removes them before anything else."""
        return f"{_file(self.url, self.number)}-{name or uuid.uuid4().hex}"

    def write(self, url: str, data: bytes | Path) -> None:
        """Whole, and only while this is the lease.

        The data is staged before the check and moved into place after it. A process that freezes in between finds
        that its successor has removed the staged file, so the move fails.
        """
        (fs, staged), (_, path) = open_url(scratch := self.scratch()), open_url(url)
        try:
            with as_user_error(url):
                write_whole(fs, staged, data)
                self.check()
                if is_local(url):
                    Path(path).parent.mkdir(parents=True, exist_ok=True)
                    os.replace(staged, path)
                else:
                    fs.cp_file(staged, path)
        except UserError:
            self.check()
            raise
        finally:
            with contextlib.suppress(Exception):  # the next holder removes what is left
                if not _delete(scratch, self.url):
                    fs.pipe_file(staged, b"")

    def withdraw(self, url: str) -> None:
        """Removes a local file that a successor may write again. As in `write`, a move that comes late fails."""
        with as_user_error(url):
            os.mkdir(scratch := self.scratch())
            try:
                self.check()
                os.replace(url, f"{scratch}/file")
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def remove(self, url: str) -> bool:
        """A file or a folder. False where deleting is not allowed.

        The request may arrive late, so remove only what no successor will need or write.
        """
        self.check()
        return _delete(url, self.url)


@contextlib.contextmanager
def leased(url: str, advice: str) -> Iterator[Lease]:
    """`advice` ends the refusal. However the block ends, it raises `LeaseLost` if another command has taken over."""
    token, done, lost = uuid.uuid4().hex, threading.Event(), list[LeaseLost]()
    try:
        with FileLock(_lock_path(token)):
            lease = acquire(absolute_url(url), token, advice)
            beating = threading.Thread(target=_beat, args=(lease, done, lost), daemon=True)
            beating.start()
            try:
                yield lease
            finally:
                done.set()
                beating.join(3 * BEAT_SECONDS)  # a server that is away must not hold the exit up; the lease then lapses
                if lost:
                    raise lost[0] from None
    finally:
        _lock_path(token).unlink(missing_ok=True)


def holder(url: str) -> Literal["none", "alive", "silent", "dead"]:
    """Only looks. A holder on another machine is watched, for as long as a command that would take over.

    A silent one may be waiting for storage, and counts as dead once it would have given up. That is the one place
    where clocks are compared, and it decides nothing but whether a bystander tries to take the lease.
    """
    while newest := _newest(url):
        if (first := read_if_there(file := _file(url, newest))) in (None, RELEASED):
            break
        if (is_alive := _lives_here(first)) is not None:
            return "alive" if is_alive else "dead"
        if (now := _watch(file, first, f"The command that holds {url}{_where(first)} is silent.")) == first:
            fs, path = open_url(file)
            with as_user_error(file):
                return "dead" if time.time() - fs.modified(path).timestamp() > wait_limit() else "silent"
        if now not in (None, RELEASED):
            return "alive"
    return "none"


def acquire(url: str, token: str, advice: str) -> Lease:
    while True:
        if (newest := _newest(url)) and not _is_abandoned(url, newest, advice):
            continue
        lease = Lease(url, newest + 1, token)
        with as_user_error(url):
            try:
                write_new(*open_url(_file(url, lease.number)), _heartbeat(token, 0))
            except FileExistsError:
                pass  # perhaps our own, from a request that was repeated
            except OSError:  # servers differ in how they say that it exists
                if read_if_there(_file(url, lease.number)) is None:
                    raise
        earlier = list_folder(f"{url}/{FOLDER}").keys() - {str(lease.number)}
        try:
            lease.check()
        except LeaseLost:  # another command was quicker
            continue
        for name in earlier:
            _delete(f"{url}/{FOLDER}/{name}", url)
        return lease


def _beat(lease: Lease, done: threading.Event, lost: list[LeaseLost]) -> None:
    own = _file(lease.url, lease.number)
    for count in itertools.count(1):
        is_over = done.wait(BEAT_SECONDS)
        try:
            lease.check()
            # A later lease stays as a marker, since an earlier holder may yet wake. The first has no such reason.
            if not (is_over and lease.number == 1 and _delete(own, lease.url)):
                write_whole(*open_url(own), RELEASED if is_over else _heartbeat(lease.token, count))
            elif is_local(own):
                Path(own).parent.rmdir()
        except LeaseLost as error:
            return lost.append(error)
        except Exception:  # the work itself will meet a lasting fault, and name it
            pass
        if is_over:
            return None
    return None


def _is_abandoned(url: str, number: int, advice: str) -> bool:
    """Raises if its holder lives. False if the lease ended meanwhile."""
    first = read_if_there(_file(url, number))
    if first is None or first == RELEASED:
        return first == RELEASED
    if _lives_here(first) is False:
        _lock_path(first[:32].decode()).unlink(missing_ok=True)
        return True
    notice = f"The command that holds {url}{_where(first)} is silent. Taking over after {LEASE_SECONDS:g} s."
    if (now := _watch(_file(url, number), first, notice)) not in (first, None, RELEASED):
        raise UserError(f"Another command is working on {url}{_where(first)}. {advice}")
    return now == first


def _watch(file: str, first: bytes, notice: str) -> bytes | None:
    """What the file changes to, or `first` if it stands still for the length of a lease."""
    began, is_told = time.monotonic(), False
    while (waited := time.monotonic() - began) < LEASE_SECONDS and first not in _stood_still:
        if waited > 2 * BEAT_SECONDS and not is_told:
            is_told = True
            log.info("%s", notice)
        time.sleep(BEAT_SECONDS / 4)
        if (now := read_if_there(file)) != first:
            return now
    if _HEARTBEAT.fullmatch(first):
        _stood_still.add(first)
    return first


def _lives_here(heartbeat: bytes) -> bool | None:
    """A holder locks a file on its own machine, so that its death there is known without waiting. None elsewhere."""
    if not (parts := _HEARTBEAT.fullmatch(heartbeat)):
        return None
    try:
        with _lock_path(parts[1].decode()).open("rb") as file:
            # Shared, so that two who ask do not take each other for the holder.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, PermissionError):
        return None
    return False


def _where(heartbeat: bytes) -> str:
    return f" (on {parts[2].decode(errors='replace')})" if (parts := _HEARTBEAT.fullmatch(heartbeat)) else ""


def _delete(url: str, root: str) -> bool:
    """False where the storage allows writing and no deleting."""
    fs, path = open_url(url)
    with as_user_error(url):
        try:
            for name in list_folder(url):
                _delete(f"{url}/{name}", root)
            os.rmdir(path) if is_local(url) and os.path.isdir(path) else fs.rm_file(path)
        except FileNotFoundError:
            pass
        except PermissionError:
            _warn_of_no_deleting(root)
            return False
    return True


@functools.cache
def _warn_of_no_deleting(url: str) -> None:
    log.warning("Deleting is not allowed under %s (s3:DeleteObject), so old files there will pile up.", url)


def _newest(url: str) -> int:
    return max((int(name) for name in list_folder(f"{url}/{FOLDER}") if name.isdecimal()), default=0)


def _file(url: str, number: int) -> str:
    return f"{url}/{FOLDER}/{number}"


def _heartbeat(token: str, count: int) -> bytes:
    return f"{token} {count} {socket.gethostname()}".encode()


def _lock_path(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"frameloom-claim-{token}")
