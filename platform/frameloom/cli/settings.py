"""The flags of a command that takes a preset: its function's keywords, and the preset's fields."""

import argparse
import dataclasses
import re
from typing import Annotated, Any

import tyro
from pydantic import BaseModel

from ..api.settings import DryRun
from ..api.train import train
from ..errors import UserError
from ..fields import flatten
from ..models import catalog
from ..models.spec import TrainConfig
from .common import emit, flags_in, parse, record
from .keywords import Function, flags_of, summary_of


def parse_run(function: Function, argv: list[str], more: str = "", **kinds: Any) -> tuple[dict[str, Any], bool]:
    """Like `parse_keywords`, with the preset's fields that were given, by dotted name. `more` ends the summary."""
    command, summary = function.__name__.lstrip("_").partition("_")[0], f"{summary_of(function)} {more}".strip()
    own = [field for field in flags_of(function, train, **kinds) if field[0] not in TrainConfig.model_fields]
    settled = _preset_in(argv)
    if not settled["preset"]:
        if {"-h", "--help"} & set(argv):
            parse(record(f"{summary} Put --help after a preset to see its settings.", own), argv, command)
        raise UserError(f"Name a preset first, as in `frameloom {command} PRESET ...`. `frameloom presets` lists them.")
    flags = _flags_of(catalog.preset(settled["preset"]))
    settings: Any = Annotated[type(flags), tyro.conf.arg(name="", help="")]
    keywords = vars(parse(record(summary, [*own, ("settings", settings, flags)]), argv, command, both_ways=True))
    # A flag replaces the file's value even where it repeats the preset's.
    typed = {re.sub(r"(^|\.)no-", r"\1", flag[2:]).replace("-", "_") for flag, _ in flags_in(argv)}
    defaults, values = (flatten(dataclasses.asdict(one)) for one in (flags, keywords.pop("settings")))
    given = {field: value for field, value in values.items() if field in typed or value != defaults[field]}
    as_json = keywords.pop("json")
    return keywords | settled | given, as_json


def _preset_in(argv: list[str]) -> dict[str, Any]:
    """The keyword `preset`, and `config` too if that had to be read for it: a pipe can be read only once."""
    if argv and not argv[0].startswith("-"):
        return {"preset": argv[0]}
    from ..api.yaml_file import read_yaml

    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--config", nargs="?")
    written = read_yaml(path) if (path := early.parse_known_args(argv)[0].config) else {}
    return {"preset": str(written.get("preset") or ""), "config": written}


def show_dry_run(result: DryRun, *, as_json: bool) -> None:
    """As text, it is what --config takes."""
    import yaml

    settings = {"preset": result.preset, **result.config} | ({"search": result.search} if result.search else {})
    emit(vars(result), yaml.safe_dump(settings, sort_keys=False).splitlines(), as_json=as_json)


def _flags_of(config: BaseModel) -> Any:
    """The same fields and help without the checks, whose messages `with_fields` words better than tyro would."""
    fields = []
    for name, info in type(config).model_fields.items():
        value = getattr(config, name)
        value, kind = (
            (group := _flags_of(value), type(group)) if isinstance(value, BaseModel) else (value, info.annotation)
        )
        fields.append((name, Annotated[kind, tyro.conf.arg(help=info.description or "")], value))
    return record(" ", fields)()
