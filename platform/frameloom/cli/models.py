"""`frameloom models`"""

from dataclasses import dataclass
from typing import Any

import tyro

from .common import Json, emit, parse, table
from .data import listed


@dataclass(frozen=True)
class Arguments:
    """List the registry's names, versions, aliases and validation scores, or trace one version."""

    model: tyro.conf.Positional[str | None] = None
    """A NAME, for its versions alone. Or models:/NAME/3, models:/NAME@ALIAS or ./FOLDER, for where it came from."""
    json: Json = False


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "models")
    if arguments.model and "/" in arguments.model:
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
    from ..tracking.card import FACTS
    from ..tracking.loading import locate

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
