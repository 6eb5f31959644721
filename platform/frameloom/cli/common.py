"""Parsing and printing that every command shares."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import tyro

from ..errors import UserError

if TYPE_CHECKING:
    from ..models.contract import VideoModel

T = TypeVar("T")


def parse(arguments: type[T], argv: list[str], command: str) -> T:
    """`arguments` is a dataclass or `Config`. Its docstrings are the help; `tyro.conf.Positional` marks positionals."""
    return tyro.cli(arguments, args=argv, prog=f"frameloom {command}", config=(tyro.conf.FlagCreatePairsOff,))


def emit(result: Mapping[str, Any], text: str, *, as_json: bool) -> None:
    """The command's result, on stdout."""
    print(json.dumps(result, allow_nan=False) if as_json else text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def load_for(command: str, uri: str) -> "VideoModel":
    """The model that `command` is to use. One of another family is refused with the command that suits it."""
    from .. import load_model

    model = load_model(uri)
    if model.config.command != command:
        raise UserError(f"{uri} is a {model.config.family} model. Use it with `frameloom {model.config.command}`.")
    return model
