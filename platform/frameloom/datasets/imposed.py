"""Splits that a recipe or a flag imposes."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import UserError, suggest
from ..storage import explained
from .inputs import matcher
from .listing import Listing
from .manifest import SPLITS
from .recipe import Members, Recipe

ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def split_fields(rule: str) -> dict[str, Any]:
    """The recipe fields that `--split RULE` stands for."""
    fields: dict[str, Any] = {"splits": {}, "time_split": {}}
    if rule == "time":
        fields["time_split"] = {"train": 8, "val": 1, "test": 1}
    elif rule == "folders":
        for name in (*SPLITS, *ALIASES):
            fields["splits"].setdefault(ALIASES.get(name, name), {"match": []})["match"].append(f"{name}/*")
    elif rule.lower().endswith(".csv"):
        fields["splits"] = _from_table(Path(rule).expanduser())
    elif rule != "auto":
        raise UserError(f"--split is auto, folders, time or a .csv file, not {rule}.")
    return fields


def _from_table(path: Path) -> dict[str, Any]:
    with explained(path):
        lines = [line for line in _text(path.read_bytes(), str(path)).splitlines() if line.strip(" \t,;")]
    rows = ([cell.strip() for cell in row] for row in csv.reader(lines, skipinitialspace=True))
    header = [cell.lower() for cell in next(rows, [])]
    if not {"source", "split"} <= set(header):
        raise UserError(f"{path} must begin with the comma-separated column names source,split.")
    chosen: dict[str, str] = {}
    for row in rows:
        fields = dict(zip(header, row, strict=False))
        name, split = fields.get("source", ""), fields.get("split", "").lower()
        if (split := ALIASES.get(split, split)) not in SPLITS:
            raise UserError(f"{path} puts {name} in the split '{split}'. {suggest(split, SPLITS)}")
        if chosen.setdefault(name, split) != split:
            raise UserError(f"{path} puts {name} in both {chosen[name]} and {split}.")
    if not chosen:
        raise UserError(f"{path} names no source.")
    return {split: {"names": [name for name in chosen if chosen[name] == split]} for split in SPLITS}


def _text(data: bytes, where: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{where} is not UTF-8 text.") from None


def shares_by_name(listing: Listing, recipe: Recipe) -> Callable[[str], dict[str, float]]:
    """For a source's name, its splits with their shares of its time; empty if it is in none."""
    if recipe.time_split:
        shares = {split: recipe.time_split[split] for split in ("train", "val", "test") if split in recipe.time_split}
        return lambda name: dict(shares.items())
    rules = [
        (split, matcher(members.match), _names(listing, members))
        for split in ("test", "val", "train")
        if (members := recipe.splits.get(split))
    ]

    def shares_of(name: str) -> dict[str, float]:
        parts = name.split("/")
        # The longest ending that is named anywhere decides, so that a/1.mp4 and 1.mp4 can be in different splits.
        for ending in ("/".join(parts[at:]) for at in range(len(parts))):
            for form in (ending, ending.rpartition(".")[0] or ending):
                if named := [split for split, _, names in rules if form in names]:
                    return {named[0]: 1}
        return next(({split: 1.0} for split, matches, _ in rules if matches(name) or matches(f"{name}/")), {})

    return shares_of


def _names(listing: Listing, members: Members) -> set[str]:
    names = list(members.names)
    for pattern in members.lists:
        if not (paths := list(filter(matcher([pattern]), listing.files))):
            raise UserError(f"The recipe's split list {pattern} is not in {listing.root}.")
        for path in paths:
            lines = [line.strip() for line in _text(listing.read(path), path).splitlines()]
            if members.mark is None:
                names += lines
            else:
                names += [words[0] for line in lines if (words := line.rsplit(None, 1))[1:] == [members.mark]]
    return {name.replace("\\", "/").removeprefix("./").strip("/") for name in names if name}
