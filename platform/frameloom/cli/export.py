"""`frameloom export`"""

import os
import re
import shutil
from dataclasses import dataclass
from typing import Annotated

import tyro

from ..errors import UserError
from ..storage.files import is_local
from .common import Json, Model, emit, parse


@dataclass(frozen=True)
class Arguments:
    """Write a model's weights, configuration, card and lineage as a folder. Every command takes it as MODEL."""

    model: Model
    folder: tyro.conf.Positional[str | None] = None
    """A new or empty folder."""
    output: Annotated[str | None, tyro.conf.arg(aliases=["-o"])] = None
    """The same, as a flag."""
    json: Json = False


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "export")
    given = list(filter(None, (arguments.folder, arguments.output)))
    if len(given) != 1 or not is_local(given[0]):
        raise UserError("Name one local folder to write, as in `frameloom export MODEL FOLDER`.")
    target = os.path.expanduser(given[0])
    if re.search(r"\w\.(?!v\d)[a-z][a-z0-9]*$", target, re.IGNORECASE):
        raise UserError(
            f"{target} is named like a file, but a model is exported only as a folder of safetensors and JSON. "
            "Leave the ending out, or add / to name a folder so."
        )
    from ..media.outputs import FOLDER, check_place, staged
    from ..models.folder import read_config
    from ..tracking.loading import locate

    if os.path.isdir(target) and os.listdir(target):
        raise UserError(f"{target} exists already. Name a new or empty folder.")
    check_place(target, FOLDER)
    uri, source = locate(arguments.model)
    config, files = read_config(source), [file for file in source.iterdir() if file.is_file()]
    with staged(target) as partial:
        partial.mkdir()
        for file in files:
            shutil.copyfile(file, partial / file.name)
    text = f"Wrote {uri} to {target}. Use it with `frameloom {config.task.command} {target}`."
    emit({"model": uri, "output": target, "family": config.family}, text, as_json=arguments.json)
