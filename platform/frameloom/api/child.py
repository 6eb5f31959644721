"""The process of one call: it reads the request from stdin, and answers on what was its stdout."""

import contextlib
import difflib
import inspect
import logging
import os
import pickle
import queue
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import RunError, Stopped, UserError, suggest
from ..progress import Progress

_FLAG_OR_COMMAND = re.compile(r"`[^`]*`|(?<![^\s(])--([a-z][a-z0-9.-]*[a-z0-9])(?![\w=/-]|\.\w)")


class _Caller(logging.Handler):
    """A thread does the writing, because a signal's handler may log, or raise, in the middle of a `send`."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, args=[os.dup(1)], daemon=True)
        os.dup2(2, 1)  # whatever a library prints
        self._writer.start()

    def _write(self, descriptor: int) -> None:
        # A run whose caller is gone must still save.
        with contextlib.suppress(BrokenPipeError), os.fdopen(descriptor, "wb") as pipe:
            while data := self._waiting.get():
                pipe.write(data)
                pipe.flush()

    def send(self, kind: str, value: Any) -> None:
        self._waiting.put(pickle.dumps((kind, value)))

    def finish(self, outcome: Any) -> None:
        self.send("outcome", outcome)
        self._waiting.put(b"")
        self._writer.join()

    def emit(self, record: logging.LogRecord) -> None:
        fields = {"name": record.name, "levelno": record.levelno, "levelname": record.levelname}
        self.send("message", fields | {"msg": in_python_terms(record.getMessage())})


def serve() -> None:
    caller, log = _Caller(), logging.getLogger("frameloom")
    log.handlers, log.propagate = [caller], False
    log.setLevel(logging.INFO)
    Progress.relay = lambda state: caller.send("progress", state)
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        function, arguments, keywords = pickle.load(sys.stdin.buffer)  # from our own parent, never from storage
        threading.Thread(target=_stop_with_the_caller, daemon=True).start()
        bound = _checked(function, arguments, keywords)
        outcome = function.__wrapped__(*bound.args, **bound.kwargs)
    except KeyboardInterrupt:
        outcome = Stopped("Interrupted.")
    except (UserError, RunError) as error:
        # Unpickling a subclass from elsewhere would import its libraries into the caller.
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == UserError.__module__)
        outcome = kind(in_python_terms(str(error)))
    except OSError as error:  # such as a full disk
        outcome = RunError(str(error))
    except Exception:
        outcome = RunError(f"The call failed unexpectedly.\n{traceback.format_exc()}")
    caller.finish(outcome)


def _stop_with_the_caller() -> None:
    """Its end, such as a notebook's restart, closes our stdin. A byte there says that it has interrupted us already."""
    if not os.read(0, 1):
        os.killpg(0, signal.SIGINT)


def in_python_terms(message: str) -> str:
    """Messages name flags. A command in backticks keeps its own."""
    message = re.sub(r"\b([Tt]he same) command\b", r"\1 call", message)
    return _FLAG_OR_COMMAND.sub(lambda found: f"`{found[1].replace('-', '_')}`" if found[1] else found[0], message)


def _checked(function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> inspect.BoundArguments:
    """What the parser does for the command."""
    signature = inspect.signature(function)
    named = {name: one for name, one in signature.parameters.items() if one.kind is not one.VAR_KEYWORD}
    for name in keywords.keys() - named.keys():
        if len(named) == len(signature.parameters) or _is_mistyped(name, list(named)):
            raise UserError(f"{function.__name__} has no keyword {name}. {suggest(name, named)}")
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise UserError(f"{function.__name__}: {error}.") from None
    for name in named.keys() & bound.arguments.keys():
        kind, value = named[name].annotation, bound.arguments[name]
        try:
            whole = list[kind] if named[name].kind is inspect.Parameter.VAR_POSITIONAL else kind  # type: ignore[valid-type]
            bound.arguments[name] = TypeAdapter(whole).validate_python(value)
        except ValidationError:
            takes = re.sub(r"(typing|collections\.abc|os)\.", "", inspect.formatannotation(kind))
            raise UserError(f"`{name}` takes {takes}; not {value!r}.") from None
    return bound


def _is_mistyped(name: str, keywords: list[str]) -> bool:
    """Whether it is more like one of `keywords` than like any preset's field."""
    from ..models.catalog import presets

    if not difflib.get_close_matches(name, keywords, 1):
        return False
    fields = {field for one in presets().values() for field in type(one.config).model_fields}
    return "." not in name and difflib.get_close_matches(name, [*keywords, *fields], 1)[0] in keywords
