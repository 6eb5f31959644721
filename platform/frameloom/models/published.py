"""How a family says where its authors' checkpoints keep each tensor, for `frameloom import`.

It puts a `LAYOUT` in a `published.py` beside its configuration. Registered models carry no file of that name.
"""

import importlib
import importlib.util
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .catalog import presets

log = logging.getLogger(__name__)
Shape = tuple[int, ...]
Names = Mapping[str, str | tuple[str, ...]]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A tensor of the authors' is called `entry/key`, or `key` in a flat file, without DataParallel's `module.`."""

    presets: tuple[str, ...]
    """Those whose network computes what the authors' does. Equal shapes are not enough."""
    files: str
    """A sentence on which files to give, and where they are."""
    terms: str
    """A sentence on their licence."""
    names: Names
    """The authors' name for each of our modules or tensors. The longest match counts, and the rest of the name stays.

    Several names are joined along the first axis. With none, the part keeps the weights that a new model has.
    """
    unused: tuple[str, ...] = ()
    """Their tensors that have no effect. Optimisers' states are left out anyway."""
    classes: tuple[str, ...] = ()
    """Classes that their files name. These are never imported or called: an instance is read as its attributes."""
    stored_shape: Callable[[Shape], Shape] = lambda shape: shape
    """The shape in which they keep the same values."""
    settings: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda entries: {}
    """What replaces the preset's settings, by dotted name, given the files' top-level entries. It may refuse them."""
    note: str = ""
    """What whoever uses the model should know."""
    statistics: tuple[str, ...] = ()
    """Our buffers that the files lack, and that `VideoModel.prepare` takes from a dataset."""
    without_statistics: str = ""
    """What follows if no dataset is given for those."""

    def sources(self, name: str) -> tuple[str, ...] | None:
        """The authors' names for one of our tensors. None if the layout does not know it."""
        prefix = name
        while prefix and prefix not in self.names:
            prefix = prefix.rpartition(".")[0]
        if not prefix:
            return () if name in self.statistics else None
        theirs = self.names[prefix]
        return tuple(one + name.removeprefix(prefix) for one in ([theirs] if isinstance(theirs, str) else theirs))


def layouts() -> dict[str, Layout]:
    """By preset."""
    found: dict[str, Layout] = {}
    for package in dict.fromkeys(type(one.config).__module__.rpartition(".")[0] for one in presets().values()):
        try:
            if package and importlib.util.find_spec(module := f"{package}.published"):
                layout = importlib.import_module(module).LAYOUT
                found |= dict.fromkeys(layout.presets, layout)
        except Exception as error:  # another package's code may raise anything
            log.warning("%s.published cannot be loaded: %s: %s", package, type(error).__name__, error)
    return found
