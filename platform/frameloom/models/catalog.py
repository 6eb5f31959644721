"""Finds the presets: those of the folders here, and those that other packages announce."""

import contextlib
import functools
import importlib
import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..errors import UserError, suggest
from .spec import Preset, TrainConfig

ENTRY_POINTS = "frameloom.models"


@functools.cache
def presets() -> dict[str, Preset]:
    here = Path(__file__).parent
    folders = [m.name for m in pkgutil.iter_modules([str(here)]) if (here / m.name / "presets.py").exists()]
    modules = [importlib.import_module(f".{folder}.presets", __package__) for folder in folders]
    modules += [point.load() for point in entry_points(group=ENTRY_POINTS)]
    return {name: preset for module in modules for name, preset in module.PRESETS.items()}


def preset(name: str) -> TrainConfig:
    if name not in presets():
        raise UserError(f"There is no preset {name}. {suggest(name, presets())}")
    return presets()[name].config


def config_of(family: str, fields: Mapping[str, Any]) -> TrainConfig:
    """A stored configuration, as the one of its family's classes that has these fields."""
    classes = dict.fromkeys(type(known.config) for known in presets().values() if known.config.family == family)
    if not classes:
        raise UserError(f"No installed package provides the model family {family}.")
    for candidate in classes:
        with contextlib.suppress(ValidationError):
            return candidate.model_validate(fields)
    raise UserError(
        f"This {family} model has settings that this Frameloom does not know. A newer one may have made it."
    )
