"""Each call runs in a process of its own, as its command does, and the caller's process only shows what it reports.

Ray, MLflow and PyTorch are set up through variables, signal handlers and globals, some of them read once at import.
None of that could be put back afterwards, or be shared by two threads.
"""

import contextlib
import functools
import json
import logging
import os
import pickle
import random
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast, overload

from ..errors import RunError, Stopped, one_line

if TYPE_CHECKING:
    from typing import Literal

    from ..progress import Progress
    from .settings import DryRun

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
log = logging.getLogger("frameloom")
_QUIET_INTERRUPT = "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)"  # even during the imports


def in_own_process(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        outcome = _outcome_of(pickle.dumps((call, _plain(arguments), _plain(keywords))))
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return call


class Rehearsable(Protocol[P, R]):
    @overload
    def __call__(self, *arguments: Any, dry_run: "Literal[True]", **keywords: Any) -> "DryRun": ...
    @overload
    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R: ...


def rehearsable(function: Callable[P, "R | DryRun"]) -> Rehearsable[P, R]:
    """Tells a type checker that only `dry_run=True` gives a `DryRun`."""
    return cast(Any, function)


def _plain(value: Any) -> Any:
    """As the other process can take it, whatever classes the caller has."""
    if isinstance(value, Mapping):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _outcome_of(request: bytes) -> Any:
    """The result or the exception. The process has its own session, so it hears only the interrupts passed on here."""
    command = [sys.executable, "-P", "-c", f"{_QUIET_INTERRUPT}; from {__package__}.child import serve; serve()"]
    pipe, outcome, interrupts = subprocess.PIPE, None, 0
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, env=_variables(), start_new_session=True) as child,
        contextlib.closing(_Display()) as display,
    ):
        assert child.stdin and child.stdout
        child.stdin.write(request)
        child.stdin.flush()
        while True:
            try:
                kind, value = pickle.load(child.stdout)
                if kind == "outcome":
                    outcome = value
                else:
                    getattr(display, kind)(value)
            except KeyboardInterrupt:  # the first saves, the second leaves at once, and the third is for one that hangs
                interrupts += 1
                with contextlib.suppress(BrokenPipeError):  # so that our own end does not count as one more
                    os.write(child.stdin.fileno(), b"!")
                os.killpg(child.pid, signal.SIGINT if interrupts < 3 else signal.SIGKILL)
            except (EOFError, pickle.UnpicklingError):
                break
        child.wait()
    if interrupts:  # not an Exception, which a loop over several runs might swallow
        return KeyboardInterrupt(*(outcome.args if isinstance(outcome, Stopped) else ()))
    return outcome or RunError(f"The call's process ended with status {child.returncode}; memory may be short.")


def _variables() -> dict[str, str]:
    """The caller's, with its import path and any Ray session that it has."""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        context = ray.get_runtime_context()
        job = json.dumps({"runtime_env": dict(context.runtime_env)})  # as `ray job submit` hands it to a driver
        variables |= {"RAY_ADDRESS": context.gcs_address, "RAY_JOB_CONFIG_JSON_ENV_VAR": job}
    return variables


@functools.cache
def _progress_class() -> type["Progress"]:
    state = random.getstate()  # importing rich draws from the caller's generator
    from ..progress import Progress

    random.setstate(state)
    return Progress


class _Display:
    """Messages go to the caller's logging or, where it has set none up, to stderr."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._progress: Progress | None = None

    def message(self, fields: dict[str, Any]) -> None:
        if (record := logging.makeLogRecord(fields)).levelno < log.level:
            return
        if self._progress:
            self._progress.make_room()
        if log.hasHandlers():
            log.handle(record)
        else:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(one_line(prefix + record.getMessage()), file=sys.stderr, flush=True)

    def progress(self, state: tuple[str, int | None, int, str] | None) -> None:
        if state is None or log.level > logging.INFO:
            return self.close()
        label, total, done, note = state
        line = {"name": log.name, "levelno": logging.INFO, "levelname": "INFO"}
        self._progress = self._progress or self._stack.enter_context(
            _progress_class()(label, total, say=lambda text: self.message(line | {"msg": text}))
        )
        return self._progress.update(done, note)

    def close(self) -> None:
        self._stack.close()
        self._progress = None
