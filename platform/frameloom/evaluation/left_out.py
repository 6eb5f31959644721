"""The footage that is too short or too small for a model's clips: counted, named and, past a limit, refused."""

import contextlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..clips.plan import Unsuited
from ..clips.spec import ClipSpec
from ..datasets.dataset import Dataset
from ..errors import UserError
from ..models.spec import TrainConfig
from .lineage import Seen, some_names, stretches


@dataclass(frozen=True)
class LeftOut:
    """What one request for clips cannot draw from one split."""

    split: str
    needs: str
    sources: int
    """In the split."""
    too_short: list[str]
    too_small: list[str]
    frames: int
    """In the split, without dead stretches that are not drawn anyway."""
    frames_left_out: int
    """Those of the sources above, and of short shots in the others."""

    def __bool__(self) -> bool:
        return self.frames_left_out > 0

    @property
    def names(self) -> list[str]:
        return self.too_short + self.too_small

    @property
    def is_most(self) -> bool:
        """Neither half is enough alone: a film has many short shots, and may lie beside a few short clips."""
        share = self.frames_left_out / self.frames
        return share > (0.5 if len(self.names) > self.sources / 2 else 0.9)

    @property
    def counts(self) -> str:
        return f"{len(self.names):,} of {self.sources:,} sources, {self.frames_left_out:,} of {self.frames:,} frames"

    def __str__(self) -> str:
        kinds = {"Too short": self.too_short, "Too small": self.too_small}
        named = "".join(f" {kind}: {len(names):,} ({some_names(names)})." for kind, names in kinds.items() if names)
        why = named or " Those frames are in shorter shots."
        return f"Left out of the {self.split} split: {self.counts}, as clips need {self.needs}.{why}"


def left_out(dataset: Dataset, spec: ClipSpec, split: str, *, held_out: bool) -> LeftOut:
    plan = dataset.clips(spec, split).plan
    classes, span = plan.offered, plan.least_frames(held_out=held_out)
    large_enough, rows = plan.large_enough & plan.wanted, classes["rows"].astype(np.int64)
    usable, frames = large_enough & (classes["frames"] >= span), rows * classes["frames"] * plan.wanted
    short, small = [], []
    if frames[~usable].any():
        sources = dataset.index["source"][int(classes["first_row"][0]) :][: rows.sum()]  # a split's rows lie together
        kept, large = sources[usable.repeat(rows)], sources[large_enough.repeat(rows)]
        short = [dataset.sources[number].source for number in np.setdiff1d(large, kept)]
        small = [dataset.sources[number].source for number in np.setdiff1d(sources[plan.wanted.repeat(rows)], large)]
    needs = f"{span} frames without a cut" + (" at {}×{} or more".format(*plan.least_size) if small else "")
    count = dataset.manifest.splits[split]["sources"]
    return LeftOut(split, needs, count, short, small, int(frames.sum()), int(frames[~usable].sum()))


def left_out_of_run(config: TrainConfig, dataset: Dataset) -> dict[str, LeftOut]:
    """By stage, and under `validation`: only those that leave something out."""
    found = {stage.name: left_out(dataset, stage.clips, "train", held_out=False) for stage in config.stages()}
    with contextlib.suppress(Unsuited):  # the run says that it has no validation at all
        found["validation"] = left_out(dataset, config.validation().clips, "val", held_out=True)
    return {name: own for name, own in found.items() if own}


def as_json(found: dict[str, LeftOut]) -> dict[str, dict[str, Any]]:
    return {name: asdict(own) for name, own in found.items()}


def refuse_to_drop_most(config: TrainConfig, dataset: Dataset) -> None:
    for stage in config.stages():
        if (own := left_out(dataset, stage.clips, "train", held_out=False)).is_most:
            flags = f" ({config.clip_flags})" if config.clip_flags else ""
            ways = "a larger --size" if own.too_small else "a higher --fps, with --no-cuts"
            raise UserError(
                f"Most of the footage does not suit the {stage.name} stage. {own} "
                f"Ask for shorter or smaller clips{flags}, or shard again: with {ways}, or only the videos that suit."
            )


def trained_on(config: TrainConfig, dataset: Dataset) -> list[Seen]:
    """The train split, without the sources that no stage can draw from."""
    each = (set(left_out(dataset, stage.clips, "train", held_out=False).names) for stage in config.stages())
    never = set.intersection(*each)
    return [stretch for stretch in stretches(dataset.sources, "train") if stretch.source not in never]
