"""`frameloom.import_model`"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .call import Place
from .settings import configure


@dataclass(frozen=True)
class ImportResult:
    model: str
    """The new version, as models:/NAME/N."""


def import_model(
    preset: str,
    *files: Place,
    name: str = "",
    data: Place | None = None,
    config: Place | Mapping[str, Any] | None = None,
    **settings: Any,
) -> ImportResult:
    """Register a checkpoint that a paper's own code saved, ready to use and to fine-tune.

    Args:
        preset: The paper's preset, such as bmbc-vimeo90k.
        *files: Paths or URLs, in any order. Without any, the refusal says where to get them, and on what terms.
        name: Names the registered model. By default, the preset's name.
        data: For a model of skeletons: a dataset to take the statistics of poses from, which the files lack.
        config: A YAML file of settings. They replace the preset's, and any that the files hold replace them.
        **settings: The preset's fields, as for `train`.
    """
    from ..runs.importing import import_files

    preset, chosen, _ = configure(preset, config, settings)
    urls, dataset = [os.fspath(file) for file in files], None if data is None else os.fspath(data)
    return ImportResult(import_files(preset, chosen, urls, name or preset, dataset))
