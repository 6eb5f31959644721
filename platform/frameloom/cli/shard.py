"""`frameloom shard`"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tyro.conf import Positional

from .common import Json, emit, parse
from .data import describe, facts, listed

if TYPE_CHECKING:
    from ..datasets.ingest.job import IngestJob


@dataclass(frozen=True)
class ShardArguments:
    """Turn a folder, file or bucket of videos into a dataset.

    Run it again to resume, or to add new videos: the dataset keeps the settings it was made with.
    With RAY_ADDRESS set, as it is in a Ray job, the cluster does the work.
    """

    source: Positional[str]
    """A folder, file or URL with videos, frame folders, frame strips, skeleton arrays or tars of videos."""
    dataset: Positional[str]
    """A new folder or URL, or a dataset to update."""
    size: str | None = None
    """N for a square, WxH, or native. 256 if not given."""
    fit: Literal["crop", "stretch"] | None = None
    """How a frame of another shape reaches that size. crop if not given."""
    fps: str | None = None
    """Resample videos to this rate by their timestamps. For pictures and arrays, the rate that they have."""
    lossless: bool = False
    """Store exact pixels above 64 px too, in about twelve times the space."""
    no_cuts: bool = False
    """Take every source as one shot."""
    split: str | None = None
    """auto; folders, for train/, val/ and test/; time; or a .csv, .tsv or .txt with columns source and split."""
    limit: int | None = None
    """Take only this many sources, for a trial."""
    recipe: Path | None = None
    """A YAML file that describes a published dataset, such as shards/vimeo90k.yaml. Flags override it."""
    json: Json = False


def main(argv: list[str]) -> None:
    arguments = parse(ShardArguments, argv, "shard")
    from ..datasets.ingest.pipeline import existing, ingest, on_this_machine
    from ..datasets.ingest.recipe import recipe_of
    from ..datasets.ingest.split_rules import split_fields
    from .yaml_file import read_yaml

    flags: dict[str, Any] = {name: getattr(arguments, name) for name in ("size", "fit", "fps", "limit")}
    flags |= {"lossless": arguments.lossless or None, "cuts": False if arguments.no_cuts else None}
    flags = {name: value for name, value in flags.items() if value is not None}
    flags |= split_fields(arguments.split) if arguments.split else {}
    written = read_yaml(arguments.recipe) if arguments.recipe else {}
    fields = recipe_of(written | flags).model_dump(exclude_unset=True)  # a mistake is told before any server is asked
    if before := existing(arguments.dataset):
        fields = before.manifest.recipe | {"limit": None} | fields
    executor = _on_cluster if os.environ.get("RAY_ADDRESS") else on_this_machine
    summary = ingest(arguments.source, arguments.dataset, recipe_of(fields | flags), executor)

    dataset = summary.dataset
    lines = describe(dataset)
    if before:
        change = (
            "Nothing has changed." if before.version == dataset.version else f"The version before is @{before.version}."
        )
        lines.append(f"Inputs read now: {summary.decoded}. {change}")
    lines += listed("No longer in the source, so not in this version", summary.removed)
    lines += listed("Left out, because the imposed split does not name them", summary.left_out)
    lines += listed("Named by the imposed split, but not in the source", summary.unmatched)
    if summary.moved:
        lines += listed("Moved to another split", [f"{m.source}: from {m.before} to {m.after}" for m in summary.moved])
        lines.append("A model that trained on one of these versions must not be scored on the other.")
    if summary.outdated:
        lines.append(f"Read again, because this release reads footage more exactly: {summary.outdated}.")
    if summary.ignored:
        lines.append(f"Other files, ignored: {summary.ignored}.")
    more = {name: getattr(summary, name) for name in vars(summary) if name != "dataset"}
    more["moved"] = [{"source": m.source, "from": m.before, "to": m.after} for m in summary.moved]
    emit(facts(dataset) | more, lines, as_json=arguments.json)


def _on_cluster(work: Callable[["IngestJob"], bytes], jobs: Sequence["IngestJob"]) -> Iterable[bytes]:
    """Imports Ray only when there is work for it."""
    from ..cluster.ingest import on_cluster

    return on_cluster(work, jobs)
