"""How long to wait for a server or a node. A first contact fails at once, so that a mistyped address is told soon;
work that is under way outlasts an outage. The setting travels to workers in the environment.
"""

import contextlib
import os
from collections.abc import Iterator

from ..errors import UserError

SECONDS = 600
_ACTIVE = "FRAMELOOM_RETRY_SECONDS"


def wait_limit() -> float:
    """What the user allows, in seconds."""
    text = os.environ.get("FRAMELOOM_WAIT_SECONDS") or str(SECONDS)
    if not text.isdecimal():
        raise UserError(f"FRAMELOOM_WAIT_SECONDS must be a whole number, not {text}.")
    return int(text)


def retry_seconds() -> float:
    """In seconds; 0 outside `retrying`."""
    return float(os.environ.get(_ACTIVE) or 0)


@contextlib.contextmanager
def retrying(seconds: float | None = None) -> Iterator[None]:
    """Without `seconds`, the setting of a surrounding block holds."""
    before = os.environ.get(_ACTIVE, "")
    os.environ[_ACTIVE] = before or str(wait_limit()) if seconds is None else str(seconds)
    try:
        yield
    finally:
        os.environ[_ACTIVE] = before
