"""Parsing and printing that every command shares."""

import contextlib
import dataclasses
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Annotated, Any, TypeVar

import tyro
from tyro import _errors

from ..errors import UserError, one_line, suggest

T = TypeVar("T")
REPEATABLE = ("--search",)
MODEL_HELP = "models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS or a model's folder."
Model = Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="MODEL", help=MODEL_HELP)]
Json = Annotated[bool, tyro.conf.arg(help="Print the result as JSON.")]


def record(doc: str | None, fields: list[Any], *bases: type) -> Any:
    """A dataclass for `parse`, for arguments that are known only at run time."""
    made = dataclasses.make_dataclass(
        "Flags", fields, bases=bases, frozen=True, kw_only=True, namespace={"__doc__": doc}
    )
    made.__module__ = "builtins"  # it has no source, and tyro would parse whole modules in search of it
    return made


def parse(arguments: type[T], argv: list[str], command: str, *, both_ways: bool = False) -> T:
    """`arguments` is a dataclass or `Config`. Its docstrings are the help; `tyro.conf.Positional` marks positionals.

    `both_ways` gives each switch its opposite too, for settings whose default depends on the preset.
    """
    style = () if both_ways else (tyro.conf.FlagCreatePairsOff,)

    def run(argv: list[str]) -> T:
        return tyro.cli(arguments, args=argv, prog=f"frameloom {command}", config=style)

    def refuse(event: _errors.ParseErrorEvent) -> None:
        """tyro would draw a box of many lines."""
        with contextlib.redirect_stdout(io.StringIO()) as help_text, contextlib.suppress(SystemExit):
            run(["--help"])
        flags = set(re.findall(r"--\w[\w.-]*\w", help_text.getvalue()))
        for flag, _ in flags_in(argv):
            if flag not in flags:
                prefixed = [known for known in flags if known.endswith(f".{flag[2:]}")]
                raise UserError(f"There is no flag {flag}. {suggest(flag, prefixed or flags)}")
        raise UserError(f"{_cause(event)}. See `frameloom {command} --help`.")

    if "-h" in argv or "--help" in argv:
        return run(["--help"])
    with _errors.on_parse_error(refuse):
        parsed = run(argv)
    first: dict[str, list[str]] = {}
    for flag, values in flags_in(argv):
        if first.setdefault(flag, values) != values and flag not in REPEATABLE:  # tyro would keep only the last
            raise UserError(f"{flag} is given more than once. Give it once.")
    return parsed


def flags_in(argv: list[str]) -> list[tuple[str, list[str]]]:
    """Each flag in its usual spelling, with the words that follow it."""
    flags: list[tuple[str, list[str]]] = []
    for word in takewhile(lambda word: word != "--", argv):
        if word.startswith("--"):
            flag, *value = word.split("=", 1)
            flags.append((flag.replace("_", "-"), value))
        elif word.startswith("-o"):
            flags.append(("--output", [word[2:].removeprefix("=")] if word[2:] else []))
        elif flags:
            flags[-1][1].append(word)
    return flags


def _cause(event: _errors.ParseErrorEvent) -> str:
    def name(argument: Any) -> str:
        return argument.field.extern_name.upper() if argument.is_positional() else argument.lowered.name_or_flags[-1]

    match event:
        case _errors.MissingArgs():
            return "Give " + " and ".join(name(missing.arg) for missing in event.missing_arguments)
        case _errors.UnrecognizedArgs():
            return f"Did not expect {' '.join(event.tokens)}"
        case _errors.InvalidChoice():
            choices = ", ".join(sorted(set(event.choices) - {"None"}))
            return f"{name(event.argument)} is one of {choices}; not {event.value}"
        case _errors.BadValue():
            return f"{name(event.argument)} needs a value"
        case _errors.InstantiationFailure() if event.argument:
            return f"{name(event.argument)} takes {str(event.argument.lowered.metavar).replace('{None}|', '')}"
    return "The arguments do not fit together"


def emit(result: Mapping[str, Any], text: str | list[str], *, as_json: bool) -> None:
    """The command's result, on stdout. `text` is one line or a list of them."""
    lines = [text] if isinstance(text, str) else text
    print(json.dumps(result, allow_nan=False) if as_json else "\n".join(map(one_line, lines)), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
