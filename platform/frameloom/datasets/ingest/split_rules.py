"""The user's own rules for splits, from a recipe or a flag."""

import csv
import io
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from ...errors import UserError, suggest
from ...storage.files import absolute_url, as_user_error, open_url
from ..manifest import SPLITS
from ..splits.balance import Shares
from .inputs import Listing, matcher
from .recipe import Recipe, SplitMembers

ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def split_fields(rule: str) -> dict[str, Any]:
    """The recipe fields that `--split RULE` stands for."""
    fields: dict[str, Any] = {"splits": {}, "time_split": {}}
    if rule == "time":
        fields["time_split"] = {"train": 8, "val": 1, "test": 1}
    elif rule == "folders":
        for name in (*SPLITS, *ALIASES):
            fields["splits"].setdefault(ALIASES.get(name, name), {"match": []})["match"].append(f"{name}/*")
    elif rule.lower().endswith((".csv", ".tsv", ".txt")):
        fields["splits"] = _from_table(absolute_url(rule))
    elif rule != "auto":
        raise UserError(f"--split is auto, folders, time, or a .csv, .tsv or .txt table, not {rule}.")
    return fields


def _from_table(path: str) -> dict[str, Any]:
    chosen: dict[str, tuple[str, str]] = {}
    for line, name, split in _rows(path):
        where = f"{path}, line {line},"
        if not _tidy(name):
            raise UserError(f"{where} names no source.")
        if (split := ALIASES.get(split, split)) not in SPLITS:
            raise UserError(f"{where} puts {name} in the split '{split}'. {suggest(split, SPLITS)}")
        if (other := chosen.setdefault(_tidy(name), (name, split))[1]) != split:
            raise UserError(f"{path} puts {name} in both {other} and {split}.")
    if not chosen:
        raise UserError(f"{path} names no source.")
    return {split: {"names": [name for name, own in chosen.values() if own == split]} for split in SPLITS}


def _rows(path: str) -> list[tuple[int, str, str]]:
    """The line number, source and split of each row below the column names, which also show the delimiter."""
    fs, inner = open_url(path)
    with as_user_error(path):
        text = _text(fs.cat_file(inner), path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        header, rows = [], []
        try:
            for cells in ([cell.strip() for cell in row] for row in reader):
                if {"source", "split"} <= set(lowered := [cell.lower() for cell in cells]):
                    header = lowered
                elif header and any(cells):
                    fields = dict(zip(header, cells, strict=False))
                    rows.append((reader.line_num, fields.get("source", ""), fields.get("split", "").lower()))
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}, cannot be read: {error}.") from None
        if header.count("source") > 1 or header.count("split") > 1:
            raise UserError(f"{path} has more than one column called source or split.")
        if header:
            return rows
    raise UserError(f"{path} needs a row with the column names source and split, between commas, semicolons or tabs.")


def _text(data: bytes, where: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None


class SplitRules:
    """A recipe's split, with its lists read."""

    def __init__(self, listing: Listing, recipe: Recipe) -> None:
        self._root = _tidy(listing.root)
        self._in_time: Shares = {
            split: share for split in SPLITS for own, share in recipe.time_split.items() if own == split
        }
        splits = sorted(recipe.splits.items(), key=lambda pair: SPLITS.index(pair[0]))  # the later one wins
        self._patterns = [(split, matcher(members.match)) for split, members in reversed(splits)]
        self._rows = {_tidy(name): split for split, members in splits for name in _names(listing, members)}

    def assign(self, sources: Collection[str]) -> tuple[dict[str, Shares], list[str]]:
        """Each source's splits, with their shares of its time, and the listed names that are no source's."""
        rows = self._match(sources, self._root)
        # Paths that were written elsewhere begin with another folder, which all of them share.
        root = posixpath.commonpath([posixpath.dirname(row) for row in self._rows] or [""])
        while root and len(set(rows.values())) < len(self._rows):
            rows, root = max(rows, self._match(sources, root), key=len), posixpath.dirname(root)

        def shares(source: str) -> Shares:
            if source in rows:
                return {self._rows[rows[source]]: 1.0}
            splits = (split for split, matches in self._patterns if matches(source) or matches(f"{source}/"))
            return next(({split: 1.0} for split in splits), self._in_time)

        return {source: shares(source) for source in sources}, sorted(self._rows.keys() - rows.values())

    def _match(self, sources: Collection[str], root: str) -> dict[str, str]:
        """The row of each source that has one. The longest decides, so that a/1.mp4 and 1.mp4 can be apart."""
        if not self._rows:
            return {}
        exact = {form for source in sources for form in _forms(root, source) if form in self._rows}
        in_another_case = defaultdict(list)
        for row in sorted(self._rows.keys() - exact):
            in_another_case[row.casefold()].append(row)
        found = {}
        for source in sources:
            for form in _forms(root, source):
                if rows := [form] if form in exact else in_another_case.get(form.casefold()):
                    if len({self._rows[row] for row in rows}) > 1:
                        raise UserError(
                            f"The imposed split has {' and '.join(rows)} in different splits. Which is {source}?"
                        )
                    found[source] = rows[0]
                    break
        return found


def _forms(root: str, source: str) -> Iterator[str]:
    """The names that a source goes by, longest first: the last parts of its path, with and without its ending."""
    parts = _tidy(f"{root}/{source}").split("/")
    stem = parts[-1].rpartition(".")[0] or parts[-1]
    for at in range(len(parts)):
        yield "/".join(parts[at:])
        yield "/".join([*parts[at:-1], stem])


def _tidy(path: str) -> str:
    """One spelling for a path, whichever system wrote it. A Mac stores an accent apart from its letter."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))


def _names(listing: Listing, members: SplitMembers) -> list[str]:
    names = list(members.names)
    for pattern in members.lists:
        if not (paths := list(filter(matcher([pattern]), listing.files))):
            raise UserError(f"The recipe's split list {pattern} is not in {listing.root}.")
        for path in paths:
            lines = [line.strip() for line in _text(listing.read(path), path).splitlines()]
            if not any(lines):
                raise UserError(f"The split list {path} in {listing.root} is empty, or a broken link.")
            if members.mark is None:
                names += lines
            else:
                names += [words[0] for line in lines if (words := line.rsplit(None, 1))[1:] == [members.mark]]
    return list(filter(_tidy, names))
