"""Errors that are told to the user in plain words."""

import difflib
import re
from collections.abc import Iterable

# Control characters, line separators, marks that reorder text, and the bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class UserError(ValueError):
    """A mistake the user can mend. The command line prints it without a traceback and exits with 2."""


class NoSuchModel(UserError):
    """A model is known to be gone, as opposed to out of reach."""


class OutOfMemory(UserError):
    """Its message says what to set."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error about a mistyped `word`."""
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1) or known[: len(known) == 1]
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


def one_line(text: str) -> str:
    """All that the command line prints passes here, so that no file's name can steer the terminal or begin a line."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class RunError(RuntimeError):
    """A run that could not finish. The command line prints it without a traceback and exits with 1."""


class Diverged(RunError):
    """The loss or the weights stopped being finite."""


class Stopped(RunError):
    """The user asked for the run to stop."""
