"""The base of every configuration, and where Frameloom keeps its files."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    """Frozen and strict, so that a mistyped key is an error. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def home() -> Path:
    """The folder of the embedded MLflow database, runs and caches."""
    return Path(os.environ.get("FRAMELOOM_HOME") or ".frameloom").expanduser().absolute()
