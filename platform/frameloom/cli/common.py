"""Parsing and printing that every command shares."""

import contextlib
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import tyro

from ..errors import UserError, suggest

if TYPE_CHECKING:
    from ..models.contract import VideoModel

T = TypeVar("T")


def parse(arguments: type[T], argv: list[str], command: str) -> T:
    """`arguments` is a dataclass or `Config`. Its docstrings are the help; `tyro.conf.Positional` marks positionals."""

    def run(argv: list[str]) -> T:
        return tyro.cli(arguments, args=argv, prog=f"frameloom {command}", config=(tyro.conf.FlagCreatePairsOff,))

    if "-h" in argv or "--help" in argv:
        run(["--help"])
    with contextlib.redirect_stderr(io.StringIO()) as complaint, contextlib.suppress(SystemExit):
        return run(argv)

    # tyro draws its complaint in a box of many lines. A job's log is better served by one.
    with contextlib.redirect_stdout(io.StringIO()) as help_text, contextlib.suppress(SystemExit):
        run(["--help"])
    flags = set(re.findall(r"--\w[\w.-]*\w", help_text.getvalue()))
    for flag in (word.partition("=")[0].replace("_", "-") for word in argv if word.startswith("--")):
        if flag not in flags:
            prefixed = [known for known in flags if known.endswith(f".{flag[2:]}")]
            raise UserError(f"There is no flag {flag}. {suggest(flag, prefixed or flags)}")
    plain = re.sub(r"\x1b\[[\d;]*m", "", complaint.getvalue()).partition("\n")[2]
    cause = " ".join(re.split(r"[─-]{5,}", plain)[0].replace("│", " ").split())
    raise UserError(f"{cause.rstrip('.')}. See `frameloom {command} --help`.")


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
