"""`frameloom data erase` and `frameloom data prune`"""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Positional, arg

from ..errors import UserError, one_line
from .common import Json, emit, listed, parse

if TYPE_CHECKING:
    from ..runs.listing import Entry


@dataclass(frozen=True, kw_only=True)
class _Arguments:
    dataset: Positional[str]
    """A path or URL."""
    yes: bool = False
    """Do not ask first."""
    storage: tuple[str, ...] = ()
    """More places to look for runs and sweeps, besides FRAMELOOM_STORAGE or else FRAMELOOM_HOME."""
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class EraseArguments(_Arguments):
    """Remove videos from every version of a dataset, for good, and keep `shard` from storing them again."""

    sources: Annotated[Positional[tuple[str, ...]], arg(metavar="SOURCE")]
    """The videos' names in the dataset, as `data show --json` lists them."""


@dataclass(frozen=True, kw_only=True)
class PruneArguments(_Arguments):
    """Drop the old versions that no unfinished run or sweep needs, and the files that only they used."""

    keep: tuple[str, ...] = ()
    """Versions to keep as well."""


def erase(argv: list[str]) -> None:
    arguments = parse(EraseArguments, argv, "data erase")
    if not arguments.sources:
        raise UserError("Give the SOURCE to erase. See `frameloom data erase --help`.")
    from ..datasets.ingest import erase
    from ..datasets.removals import token
    from ..tracking.seen import models_that_saw

    plan = erase.plan_erasure(arguments.dataset, arguments.sources)
    near, digests, unchecked, runs = erase.near_copies(plan), plan.digests, list[str](), []
    models = models_that_saw(lambda digest: token(digest) in digests, on_failure=unchecked.append)
    try:
        runs = _runs_on({*plan.versions, *plan.removals.replaced}, arguments.storage)
    except UserError as error:  # that is no reason to keep the video
        unchecked.append(f"The runs: {error}")

    verb = "To be erased for good from" if plan.keys else "Erased already, and to be looked for once more in"
    lines = listed(f"{verb} {plan.url}", plan.names)
    lines += listed("The same files under other names, which go too", plan.copies)
    lines += listed("Versions that will be withdrawn, each for a copy without them", plan.versions)
    lines += listed("Near-duplicates that stay, unless you name them too", near)
    lines += listed("Runs on withdrawn versions, which cannot go on", [f"{_named(run)}, {run.state}" for run in runs])
    lines += listed("Registered models that trained on them, which stay as they are", models)
    lines += [] if models or unchecked else ["No registered model trained on them."]
    lines += listed("Could not be checked", unchecked)
    _confirm(lines, arguments)

    replaced = erase.erase(plan)
    result = {"dataset": plan.url, "erased": plan.names, "copies": plan.copies, "replaced": replaced}
    result |= {"near_duplicates": near, "runs": [run.name for run in runs], "models": models, "unchecked": unchecked}
    now = [f"@{old} is now @{new}" if new else f"@{old} held nothing else" for old, new in replaced.items()]
    emit(result, ["Erased.", *listed("Versions", now)], as_json=arguments.json)


def prune(argv: list[str]) -> None:
    arguments = parse(PruneArguments, argv, "data prune")
    from ..datasets.ingest import prune
    from ..datasets.ingest.removing import changeable
    from ..datasets.manifest import versions

    def needed() -> dict[str, str]:
        """With why."""
        runs = (run for run in _runs_on(versions(url), arguments.storage) if run.state != "finished")
        reasons = {str(run.dataset_version): f"the unfinished {_named(run)} needs it" for run in runs}
        return reasons | dict.fromkeys(asked, "you asked to keep it")

    url, _ = changeable(arguments.dataset)
    asked = {version.removeprefix("@") for version in arguments.keep}
    plan = prune.plan_pruning(url, reasons := needed())
    if unknown := sorted(asked - {*plan.kept}):
        raise UserError(f"{url} has no version {unknown[0]}. It has: {', '.join(sorted(plan.kept + plan.dropped))}.")
    size = sum(plan.files.values())
    lines = listed("Versions that stay", [f"{each}: {reasons.get(each, 'it is the latest')}" for each in plan.kept])
    if plan.dropped or plan.files or plan.unfinished:
        lines += listed("Versions to be dropped for good", plan.dropped)
        _confirm([*lines, f"Files to be deleted from {url}: {len(plan.files):,}, {size / 1e6:,.1f} MB."], arguments)
        prune.prune(plan, needed)
        lines = ["Pruned."]
    else:
        lines.append("There is nothing to prune.")
    result = {"dataset": url, "kept": plan.kept, "dropped": plan.dropped, "files": len(plan.files), "bytes": size}
    emit(result, lines, as_json=arguments.json)


def _runs_on(versions: Collection[str], storages: Collection[str]) -> list["Entry"]:
    """By version alone, since the dataset may have been moved."""
    from ..runs.listing import list_runs

    entries: dict[str, Entry] = {}
    for storage in (None, *storages):
        if not (found := list_runs(storage)) and storage:  # a slip of the hand must not cost a run its version
            raise UserError(f"There is no run or sweep in {storage}. Give --storage as `train` had it.")
        entries |= {entry.folder: entry for entry in found}
    for entry in entries.values():
        if entry.dataset_version is None:
            raise UserError(f"Which version the {_named(entry)} needs cannot be told. {entry.cause}")
    return [entry for entry in entries.values() if entry.dataset_version in versions]


def _named(run: "Entry") -> str:
    return f"{run.kind} {run.name}"


def _confirm(plan: list[str], arguments: _Arguments) -> None:
    print("\n".join(map(one_line, plan)), file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.yes:
        return
    if not sys.stdin.isatty():
        raise UserError("Nothing was changed, as there is no terminal to ask at. Add --yes to go ahead.")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UserError("Nothing was changed.")
