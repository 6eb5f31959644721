"""Errors that are told to the user in plain words."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake the user can mend. The command line prints it without a traceback and exits with 2."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error about a mistyped `word`."""
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1) or known[: len(known) == 1]
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


class RunError(RuntimeError):
    """A run that could not finish. The command line prints it without a traceback and exits with 1."""


class Diverged(RunError):
    """The loss or the weights stopped being finite."""


class Stopped(RunError):
    """The user asked for the run to stop."""
