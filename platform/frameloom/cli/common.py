"""Parsing and printing that every command shares."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import tyro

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
