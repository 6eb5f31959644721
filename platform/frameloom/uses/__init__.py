"""Applying a trained model to files: one module for each command, which the command line and the server both call.

Each has `Arguments`, `FILES` (the arguments that name input files) and `run(arguments, load)`. `load` gives the model;
it is called after the quick checks, because loading takes seconds.
"""

from typing import Any, NamedTuple

COMMANDS = ("generate", "interpolate", "animate", "view")


class Done(NamedTuple):
    facts: dict[str, Any]
    text: str
