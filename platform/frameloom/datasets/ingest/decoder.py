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
from ...media.limits import Unusable
from .staging import Spooled

STALL_SECONDS = 60  # without one new frame


@dataclass
class Request:
    reader: str
    files: list[str]
    """Local paths."""
    about: dict[str, Any]
    recipe: dict[str, Any]
    folder: str
    """For the spool."""
    cameras: str | None = None
    threads: int = 1
    stall_seconds: int = field(default_factory=lambda: STALL_SECONDS)


_idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()


def decode(request: Request) -> Spooled:
    """Raises `Unusable`, whichever way a file fails. Only a reader's own refusal shows that the file is at fault."""
    name = request.about["source"]
    for _ in range(2):  # a death may come from outside, or from an earlier file
        child = _start() if (child := _take()) is None else child
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(json.dumps(asdict(request)).encode() + b"\n")
            child.stdin.flush()
        if (line := child.stdout.readline()).endswith(b"\n"):
            _idle.put(child)
            reply = json.loads(line)
            if "reason" in reply:
                raise Unusable(name, reply["reason"], passing=reply["passing"])
            if "error" in reply:
                raise UserError(reply["error"])
            return Spooled(**reply)
        code = _end(child)
        if code == -signal.SIGALRM:
            raise Unusable(name, f"the decoder hung: no frame for {request.stall_seconds} seconds", passing=True)
        if code in (-signal.SIGINT, -signal.SIGTERM):
            raise KeyboardInterrupt
    if code >= 0:
        raise RuntimeError(f"the decoding process ended with status {code}")
    if code == -signal.SIGKILL:
        raise Unusable(name, "the decoder was killed, probably for want of memory", passing=True)
    raise Unusable(name, f"the decoder crashed ({signal.Signals(-code).name})", passing=True)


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
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | variables)


def _end(child: subprocess.Popen[bytes]) -> int:
    child.communicate()
    return child.returncode


@atexit.register
def end_idle_decoders() -> None:
    while child := _take():
        _end(child)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends the process, even inside a C loop
    from .readers import read_source

    replies, parent = os.fdopen(os.dup(1), "w"), os.getppid()
    os.dup2(2, 1)  # so that nothing a library prints is taken for a reply
    for line in sys.stdin:
        request = Request(**json.loads(line))

        def alive(seconds: int = request.stall_seconds) -> None:
            signal.alarm(seconds)
            if os.getppid() != parent:
                sys.exit()

        alive()
        try:
            reply = asdict(read_source(request, alive))
        except Unusable as error:
            reply = {"reason": error.reason, "passing": error.passing}
        except UserError as error:
            reply = {"error": str(error)}
        except OSError as error:  # the spool's disk, which no other file would find in better order
            reply = {"error": f"Cannot decode into {request.folder}: {error.strerror or error}. TMPDIR moves it."}
        except Exception as error:
            reply = {"reason": f"the decoder failed: {type(error).__name__}: {error}", "passing": True}
        signal.alarm(0)
        print(json.dumps(reply), file=replies, flush=True)
