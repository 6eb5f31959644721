"""The flags of a command, made from the keywords and the docstring of its function in `api/`."""

import inspect
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any

import tyro

from .common import Json, parse, record

Function = Callable[..., Any]


def parse_keywords(function: Function, argv: list[str]) -> tuple[dict[str, Any], bool]:
    """Gives the function's arguments by name, and whether --json was given."""
    keywords = vars(parse(record(summary_of(function), flags_of(function)), argv, function.__name__))
    return keywords, keywords.pop("json")


def call(function: Function, keywords: dict[str, Any]) -> Any:
    """In this process, which is the command's own."""
    function, keywords = inspect.unwrap(function), dict(keywords)
    return function(*keywords.pop(inspect.getfullargspec(function).varargs or "", ()), **keywords)


def summary_of(function: Function) -> str:
    return (inspect.getdoc(function) or "").partition("Args:")[0].strip()


def flags_of(function: Function, *like: Function, **kinds: Any) -> list[tuple[Any, ...]]:
    """Fields for `record`. The functions `like` explain what this one does not, and `kinds` replace its types."""
    parameters = inspect.signature(function).parameters
    helps = {name: text for one in (*like, function) for name, text in helps_of(one).items()}

    def as_flag(found: re.Match[str]) -> str:
        return "--" + found[1].replace("_", "-") if found[1] in parameters else found[0]

    fields: list[tuple[Any, ...]] = []
    for name, one in parameters.items():
        kind = kinds.get(name, one.annotation)
        if one.kind is one.VAR_KEYWORD:
            continue
        if one.kind is one.VAR_POSITIONAL:
            kind = tuple[str, ...]
        elif str in typing.get_args(kind):  # what may be text is typed as text
            kind = str | None if one.default is None else str
        if one.kind is not one.KEYWORD_ONLY:
            kind = Annotated[kind, tyro.conf.Positional, tyro.conf.arg(metavar=name.upper())]
        kind = Annotated[kind, tyro.conf.arg(help=re.sub(r"`(\w+)`", as_flag, helps.get(name, "")))]
        fields.append((name, kind) if one.default is one.empty else (name, kind, one.default))
    return [*fields, ("json", Json, False)]


def helps_of(function: Function) -> dict[str, str]:
    entries = re.findall(r"^ {4}\**(\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(function) or "", re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}
