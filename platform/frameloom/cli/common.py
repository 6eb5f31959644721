"""Parsing and printing that every command shares."""

import contextlib
import dataclasses
import functools
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Annotated, Any, TypeVar

import tyro

from ..errors import UserError, one_line, suggest

T = TypeVar("T")
MOST_LISTED = 20
FLAG = r"--\w[\w.-]*\w"
REPEATABLE = ("--search", "--match", "--label", "--caption")
MODEL_HELP = (
    "models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS, run:NAME[@best], builtin:NAME, a folder or a URL."
)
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
    """`arguments` is a dataclass. Its docstrings are the help; `tyro.conf.Positional` marks positionals.

    `both_ways` gives each switch its opposite too, for settings whose default depends on the preset.
    """
    style = () if both_ways else (tyro.conf.FlagCreatePairsOff,)

    run = functools.partial(tyro.cli, arguments, prog=f"frameloom {command}", config=style)
    if "-h" in argv or "--help" in argv:
        return run(args=["--help"])
    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:  # tyro draws a box of many lines
            parsed = run(args=argv)
    except SystemExit:
        cause = re.sub(r"://\S*@|(?<=\w)\?\S+", "…", _cause(arguments, run, argv, complaint.getvalue()))  # credentials
        raise UserError(f"{cause}. See `frameloom {command} --help`.") from None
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


def _cause(arguments: Any, run: Callable[..., Any], argv: list[str], complaint: str) -> str:
    """Why `run` refused `argv`. Of tyro's complaint, only the flags that it names are used."""
    with contextlib.redirect_stdout(io.StringIO()) as help_text, contextlib.suppress(SystemExit):
        run(args=["--help"])
    known, blamed = (set(re.findall(FLAG, text)) for text in (help_text.getvalue(), complaint))
    for flag, _ in flags_in(argv):
        if flag not in known:
            prefixed = [other for other in known if other.endswith(f".{flag[2:]}")]
            raise UserError(f"There is no flag {flag}. {suggest(flag, prefixed or known)}")
    with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(SystemExit):
        return "Did not expect " + " ".join(run(args=argv, return_unknown_args=True)[1])
    for flag, values in flags_in(argv):
        if flag in blamed:
            shown = re.search(
                rf"(?:^\W*|, ){re.escape(flag)} ([A-Z{{\[]\S*(?: [A-Z.\[]\S*)*)", help_text.getvalue(), re.M
            )
            takes = shown[1].replace("{None}|", "") if shown else "other values"
            if choices := re.fullmatch(r"{([^{}]*)}", takes):
                takes = "one of " + ", ".join(sorted(set(choices[1].split(",")) - {"None"}))
            return f"{flag} takes {takes}; not {' '.join(values)}" if values else f"{flag} needs a value"
    required = [one.name for one in dataclasses.fields(arguments) if one.default is dataclasses.MISSING]
    flags = {name: "--" + name.replace("_", "-") for name in required}
    missing = [flag for flag in flags.values() if flag in blamed] or [
        name.upper() for name in required if flags[name] not in known
    ]
    return "Give " + " and ".join(missing) if missing else "The arguments do not fit together"


def emit(result: Mapping[str, Any], text: str | list[str], *, as_json: bool) -> None:
    """The command's result, on stdout. `text` is one line or a list of them."""
    lines = [text] if isinstance(text, str) else text
    print(json.dumps(result, allow_nan=False) if as_json else "\n".join(map(one_line, lines)), flush=True)


def listed(title: str, items: Sequence[str]) -> list[str]:
    if not items:
        return []
    more = [f"  and {len(items) - MOST_LISTED:,} more, which --json lists"] if items[MOST_LISTED:] else []
    return [f"{title} ({len(items):,}):", *(f"  {item}" for item in items[:MOST_LISTED]), *more]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
