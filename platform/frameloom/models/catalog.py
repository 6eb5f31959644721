"""Finds the presets: those of the folders here, and those that other packages announce."""

import contextlib
import functools
import importlib
import logging
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..errors import UserError, suggest
from .spec import Preset, TrainConfig
from .task import Task

ENTRY_POINTS = "frameloom.models"
HERE = Path(__file__).parent
log = logging.getLogger(__name__)


@functools.cache
def presets(family: str | None = None) -> dict[str, Preset]:
    """All of them, or one family's without importing the others."""
    found: dict[str, Preset] = {}
    for name in sorted(path.parent.name for path in HERE.glob("*/presets.py")):
        if family in (None, name):
            found |= importlib.import_module(f"{__package__}.{name}.presets").PRESETS
    if family and found:
        return found
    for point in entry_points(group=ENTRY_POINTS):
        try:
            found |= _of_plug_in(point.module, found) if family in (None, point.name) else {}
        except Exception as error:  # another package's code may raise anything
            problem = f"The plug-in {point.name} ({point.module}) cannot be loaded: {type(error).__name__}: {error}"
            if family:
                raise UserError(problem) from error
            log.warning("%s", problem)
    return found


def _of_plug_in(module: str, others: Mapping[str, Preset]) -> dict[str, Preset]:
    own: dict[str, Preset] = importlib.import_module(module).PRESETS
    taken = {other.config.task.command: other.config.task for other in others.values()}
    for config in (one.config for one in own.values()):
        if not hasattr(config, "task"):
            raise TypeError(f"{type(config).__name__} declares no `task`. See docs/adding-a-model.md.")
        if taken.get(config.task.command, config.task) is not config.task:
            raise TypeError(f"another model's task has the command {config.task.command}.")
    return own


def tasks() -> dict[str, type[Task]]:
    """By command."""
    return {one.config.task.command: one.config.task for one in presets().values()}


def preset(name: str) -> TrainConfig:
    if name not in (known := presets(name.partition("-")[0])):
        raise UserError(f"There is no preset {name}. {suggest(name, presets())}")
    return known[name].config


def config_of(family: str, fields: Mapping[str, Any]) -> TrainConfig:
    """A stored configuration, as the one of its family's classes that has these fields."""
    classes = dict.fromkeys(type(known.config) for known in presets(family).values())
    if not classes:
        raise UserError(f"No installed package provides the model family {family}.")
    for candidate in classes:
        with contextlib.suppress(ValidationError):
            return candidate.model_validate(fields)
    raise UserError(
        f"This {family} model has settings that this Frameloom does not know. A newer one may have made it."
    )
