"""Decoding in a child process, so that a file that crashes or hangs the decoder costs only itself.

The child answers one line of JSON with another. It is kept for the next file, and replaced when it dies.
"""

import atexit
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

from ...errors import UserError
from ...media.limits import NotAVideo, Unusable
from ..manifest import StoredSource

STALL_SECONDS = 60  # without one new frame
_QUIET_INTERRUPT = "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)"  # even during the imports


@dataclass
class DecodeRequest:
    reader: str
    files: list[str]
    """Local paths."""
    about: dict[str, Any]
    recipe: dict[str, Any]
    folder: str
    """Where the samples are staged."""
    cameras: str | None = None
    threads: int = 1
    stall_seconds: int = field(default_factory=lambda: STALL_SECONDS)


_idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()


def decode(request: DecodeRequest) -> StoredSource:
    """Raises `Unusable`, whichever way a file fails. Only a reader's own refusal shows that the file is at fault."""
    name = request.about["source"]
    for _ in range(2):  # a death may come from outside, or from an earlier file
        child = _take() or _start()
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(json.dumps(asdict(request)).encode() + b"\n")
            child.stdin.flush()
        if (line := child.stdout.readline()).endswith(b"\n"):
            _idle.put(child)
            reply = json.loads(line)
            if "reason" in reply:
                kind = NotAVideo if reply.get("no_video") else Unusable
                raise kind(name, reply["reason"], transient=reply["transient"])
            if "error" in reply:
                raise UserError(reply["error"])
            return StoredSource.from_json(reply)
        child.communicate()
        if (code := child.returncode) == -signal.SIGALRM:
            raise Unusable(name, f"the decoder hung: no frame for {request.stall_seconds} seconds", transient=True)
        if code in (-signal.SIGINT, -signal.SIGTERM):
            raise KeyboardInterrupt
    if code >= 0:
        raise RuntimeError(f"the decoding process ended with status {code}")
    if code == -signal.SIGKILL:
        raise Unusable(name, "the decoder was killed, probably for want of memory", transient=True)
    raise Unusable(name, f"the decoder crashed ({signal.Signals(-code).name})", transient=True)


def _take() -> subprocess.Popen[bytes] | None:
    try:
        return _idle.get_nowait()
    except queue.Empty:
        return None


def _start() -> subprocess.Popen[bytes]:
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-P", "-c", f"{_QUIET_INTERRUPT}; from {__package__}.readers import serve; serve()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | variables)


@atexit.register
def end_idle_decoders() -> None:
    while child := _take():
        child.communicate()
