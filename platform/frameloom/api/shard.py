"""`frameloom.shard`"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from .call import Place, given
from .process import in_own_process

if TYPE_CHECKING:
    from ..datasets.dataset import Dataset
    from ..datasets.ingest.job import IngestJob


@in_own_process
def shard(
    source: Place,
    dataset: Place,
    *,
    size: int | str | None = None,
    fit: Literal["crop", "pad", "stretch"] | None = None,
    crop_at: str | None = None,
    fps: float | str | None = None,
    lossless: bool = False,
    no_cuts: bool = False,
    keep_bars: bool = False,
    draw_dead: bool = False,
    split: Place | None = None,
    limit: int | None = None,
    recipe: Place | None = None,
) -> "ShardResult":
    """Turn a folder, file or bucket of videos into a dataset.

    Run it again to resume, or to add new videos: the dataset keeps the settings it was made with.
    With RAY_ADDRESS set, as it is in a Ray job, the cluster does the work.

    Args:
        source: A folder, file or URL with videos, frame folders, frame strips, skeleton arrays or tars of videos.
        dataset: A new folder or URL, or a dataset to update.
        size: N for a square, WxH, or native. 256 if not given.
        fit: How a frame of another shape reaches that size. crop if not given.
        crop_at: What a crop keeps: centre, top, bottom, left, right, or X,Y from 0,0 to 1,1. centre if not given.
        fps: Resample videos to this rate by their timestamps. For pictures and arrays, the rate that they have.
        lossless: Store exact pixels above 64 px too, in about twelve times the space.
        no_cuts: Take every source as one shot.
        keep_bars: Leave black bars beside or above and below the picture.
        draw_dead: Draw clips from blank, frozen and colour-bar stretches too.
        split: auto; folders, for train/, val/ and test/; time; or a .csv, .tsv or .txt with columns source and split.
        limit: Take only this many sources, for a trial.
        recipe: A YAML file that describes a published dataset, such as shards/vimeo90k.yaml. Options override it.
    """
    from ..datasets.ingest.pipeline import existing, ingest, on_this_machine
    from ..datasets.ingest.recipe import recipe_of
    from ..datasets.ingest.split_rules import split_fields
    from .yaml_file import read_yaml

    asked = given(size=size, fit=fit, fps=fps, limit=limit, lossless=lossless or None, cuts=False if no_cuts else None)
    asked |= given(crop_at=crop_at, keep_bars=keep_bars or None, draw_dead=draw_dead or None)
    asked |= split_fields(os.fspath(split)) if split else {}
    written = read_yaml(recipe) if recipe else {}
    fields = recipe_of(written | asked).model_dump(exclude_unset=True)  # a mistake is told before any server is asked
    if before := existing(dataset):
        fields = before.manifest.recipe | {"limit": None} | fields
    executor = _on_cluster if os.environ.get("RAY_ADDRESS") else on_this_machine
    summary = ingest(source, dataset, recipe_of(fields | asked), executor)

    changes = {name: value for name, value in vars(summary).items() if name != "dataset"}
    changes["moved"] = [{"source": m.source, "from": m.before, "to": m.after} for m in summary.moved]
    return ShardResult(**vars(facts(summary.dataset)), **changes, previous=before.version if before else None)


def _on_cluster(work: Callable[["IngestJob"], bytes], jobs: Sequence["IngestJob"]) -> Iterable[bytes]:
    """Imports Ray only when there is work for it."""
    from ..cluster.ingest import on_cluster

    return on_cluster(work, jobs)


@dataclass(frozen=True)
class DatasetFacts:
    dataset: str
    """Its path or URL, without the version."""
    version: str
    kind: str
    videos: int
    frames: int
    fps: float
    lossy: bool
    shards: int
    bytes: int
    splits: dict[str, Any]
    cuts: int
    duplicates: int
    enlarged: int
    bars: int
    """The sources whose black bars were cropped."""
    dead: dict[str, int]
    """The frames in dead stretches, by kind."""
    motion: dict[str, float]
    """The least, median and most over the sources. Empty if it was not measured."""
    rejected: list[dict[str, str]]
    notes: list[str]


def facts(dataset: "Dataset") -> DatasetFacts:
    from ..datasets.totals import counts, totals_in

    manifest, totals = dataset.manifest, totals_in(dataset)
    motions = sorted(counts(totals, "motion").elements())
    return DatasetFacts(
        dataset=dataset.url,
        version=dataset.version,
        kind=dataset.kind,
        videos=manifest.videos,
        frames=sum(split["frames"] for split in manifest.splits.values()),
        fps=dataset.fps,
        lossy=dataset.lossy,
        shards=len(manifest.shards),
        bytes=sum(shard.tar.size for shard in manifest.shards),
        splits=manifest.splits,
        cuts=totals["cuts", None],
        duplicates=totals["duplicates", None],
        enlarged=totals["enlarged", None],
        bars=totals["bars", None],
        dead=dict(counts(totals, "dead").most_common()),
        motion={"least": motions[0], "median": motions[len(motions) // 2], "most": motions[-1]} if motions else {},
        rejected=manifest.rejected,
        notes=manifest.notes,
    )


@dataclass(frozen=True)
class ShardResult(DatasetFacts):
    """The dataset's newest version, and what this call changed."""

    previous: str | None
    """The version that was the newest before."""
    decoded: int
    removed: list[str]
    left_out: list[str]
    ignored: int
    unmatched: list[str]
    moved: list[dict[str, str]]
    outdated: int
    erased: list[str]
