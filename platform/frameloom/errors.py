"""Errors that are told to the user in plain words."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake the user can mend. The command line prints it without a traceback and exits with 2."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error about a mistyped `word`."""
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."
