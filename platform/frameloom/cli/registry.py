"""`frameloom models`, `register`, `promote` and `export`: the commands on registered models."""

import os
import re
import shutil
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import tyro

from ..api.call import prepare_torch
from ..errors import RunError, UserError
from ..storage.files import absolute_url, is_local, list_folder
from .common import Json, Model, emit, listed, parse, table


@dataclass(frozen=True)
class ModelsArguments:
    """List the registry's names, versions, aliases and validation scores, or trace one version."""

    model: tyro.conf.Positional[str | None] = None
    """A NAME, for its versions alone. Or a MODEL, such as models:/NAME/3, builtin:NAME or ./FOLDER, for its origin."""
    json: Json = False


def models(argv: list[str]) -> None:
    arguments = parse(ModelsArguments, argv, "models")
    if arguments.model and re.search("[/:]", arguments.model):
        emit(*_trace(arguments.model), as_json=arguments.json)
        return
    from ..tracking.registry import listing

    rows = listing(arguments.model)
    cells = [
        [
            row["model"],
            ", ".join(row["aliases"]),
            row["preset"],
            row["step"],
            "  ".join(f"{name} {score:.4g}" for name, score in row["scores"].items()),
            row["dataset"].rpartition("/")[2],
            row["created"],
        ]
        for row in rows
    ]
    text = table(["model", "aliases", "preset", "steps", "score", "dataset", "created (UTC)"], cells)
    emit({"models": rows}, text if rows else "No model is registered yet.", as_json=arguments.json)


def _trace(model: str) -> tuple[dict[str, Any], list[str]]:
    from ..evaluation.lineage import read_lineage, read_seen
    from ..models.folder import read_config
    from ..runs.loading import locate
    from ..tracking.card import FACTS

    uri, folder = locate(model)
    config, facts = read_config(folder), read_lineage(folder)
    if uri.startswith("models:"):
        from ..tracking.registry import described, resolve

        facts = described(resolve(uri)) | facts
    sources = list(dict.fromkeys(seen.source for seen in read_seen(folder)))
    rows = [[title, facts[key]] for key, title in FACTS.items() if facts.get(key)]
    rows += [["Aliases", ", ".join(facts["aliases"])]] if facts.get("aliases") else []
    rows += [[f"val {config.objective().metric}, {who}", f"{x:.4g}"] for who, x in facts.get("validation", {}).items()]
    rows += [
        ["Promoted", f"{when}{', by force' * one['forced']}, over {one['champion'] or 'no champion'}"]
        for when, one in facts.get("promotions", {}).items()
    ]
    lines = [*table([uri, config.family], rows), *listed("Trained on", sources)]
    lines.append("--json adds the configuration and every source.")
    more = {"model": uri, "family": config.family, "config": config.model_dump(mode="json"), "sources": sources}
    return facts | more, lines


@dataclass(frozen=True)
class RegisterArguments:
    """Register a run's checkpoint as a new version, with its step and lineage. The run may still be training."""

    model: tyro.conf.Positional[str]
    """run:NAME@best, run:NAME for the newest, or run:NAME@STEP."""
    name: str | None = None
    """The registered model's. By default, the run's."""
    data: str | None = None
    """Where the run's dataset is now. Only a run of Frameloom 0.2.0 whose dataset has moved needs it."""
    json: Json = False


def register(argv: list[str]) -> None:
    arguments = parse(RegisterArguments, argv, "register")
    from ..runs.publish import publish_checkpoint
    from ..tracking.registry import described

    facts = described(publish_checkpoint(arguments.model, arguments.name, arguments.data))
    emit(facts, f"Registered {facts['model']} (step {facts['step']}).", as_json=arguments.json)


@dataclass(frozen=True)
class PromoteArguments:
    """Give a version the alias `champion`, unless the present champion is better on the same validation clips."""

    model: tyro.conf.Positional[str]
    """models:/NAME/3 or models:/NAME/latest."""
    data: str
    """The dataset whose val split decides."""
    force: bool = False
    """Move the alias even to a version that is worse, cannot be compared, or trained on those clips. Tags record it."""
    json: Json = False


def promote(argv: list[str]) -> None:
    arguments = parse(PromoteArguments, argv, "promote")
    if not arguments.model.startswith("models:"):
        hint = " `frameloom register` makes one of a checkpoint." * arguments.model.startswith("run:")
        raise UserError(
            f"Only a registered version can be promoted. Write models:/NAME/3 or models:/NAME/latest.{hint}"
        )
    from .. import open_dataset

    dataset = open_dataset(arguments.data)
    from ..tracking.promotion import promote as try_to_promote

    prepare_torch()
    verdict = try_to_promote(arguments.model, dataset, force=arguments.force)
    text = f"Its {verdict.metric} on {verdict.clips} validation clips is {verdict.score:.5g}"
    if verdict.margin is not None and verdict.champion != verdict.model:
        interval = "" if verdict.interval is None else f" ±{verdict.interval:.2g}"
        text += f", against {verdict.champion_score:.5g} for {verdict.champion}: "
        text += f"{'worse' if verdict.margin < 0 else 'better'} by {abs(verdict.margin):.3g}{interval}"
        if verdict.interval is None:
            text += ", on one source video, which cannot show whether that holds for others"
        elif abs(verdict.margin) <= verdict.interval:
            text += f", which on {verdict.sources} source videos is no clear difference"
    for model, count in {verdict.champion: verdict.champion_overlap, verdict.model: verdict.overlap}.items():
        text += f". {model} trained on {count} of those sources, which flatters it" * bool(count)
    if verdict.promoted or arguments.json:
        outcome = f"{verdict.model} is the champion{', by force' * verdict.forced}. {text}."
        emit(asdict(verdict), outcome, as_json=arguments.json)
    if not verdict.promoted:
        raise RunError(f"{verdict.model} is not promoted. {text}. --force overrides.")


@dataclass(frozen=True)
class ExportArguments:
    """Write a model's weights, configuration, card and lineage as a folder. Every command takes it as MODEL."""

    model: Model
    folder: tyro.conf.Positional[str | None] = None
    """A new or empty folder: a path or URL."""
    output: Annotated[str | None, tyro.conf.arg(aliases=["-o"])] = None
    """The same, as a flag."""
    json: Json = False


def export(argv: list[str]) -> None:
    arguments = parse(ExportArguments, argv, "export")
    given = list(filter(None, (arguments.folder, arguments.output)))
    if len(given) != 1:
        raise UserError("Name one folder to write, as in `frameloom export MODEL FOLDER`.")
    target = os.path.expanduser(given[0]) if is_local(given[0]) else absolute_url(given[0])
    if re.search(r"\w\.(?!v\d)[a-z][a-z0-9]*$", given[0], re.IGNORECASE):
        raise UserError(
            f"{target} is named like a file, but a model is exported only as a folder of safetensors and JSON. "
            "Leave the ending out, or add / to name a folder so."
        )
    from ..media.outputs import FOLDER, check_place, check_writable, staged
    from ..models.folder import read_config
    from ..runs.loading import locate

    check_writable(target)
    if list_folder(target):
        raise UserError(f"{target} exists already. Name a new or empty folder.")
    check_place(target, FOLDER)
    uri, source = locate(arguments.model)
    config, files = read_config(source), [file for file in source.iterdir() if file.is_file()]
    with staged(target) as partial:
        partial.mkdir()
        for file in files:
            shutil.copyfile(file, partial / file.name)
    text = f"Wrote {uri} to {target}. Use it with `frameloom {config.task.command} {target}`."
    emit({"model": uri, "output": target, "family": config.family}, text, as_json=arguments.json)
