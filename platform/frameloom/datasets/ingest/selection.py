"""Makes a dataset from some of the sources of others, by copying their samples."""

import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from ...clips.cuts import thumbnail
from ...errors import UserError, suggest
from ...progress import Progress
from ...storage.files import absolute_url
from ...storage.lease import Lease, leased
from ...storage.retry import retrying
from .. import payloads
from ..dataset import Dataset, open_dataset
from ..manifest import SPLITS, Rejection, SourceRecord, StoredSource, can_list, overlaps
from ..splits.assignment import links_between
from ..splits.balance import components
from ..splits.duplicates import Fingerprint
from .archives import origin_of
from .contents import Contents
from .inputs import matcher
from .motion import MotionMeter
from .pipeline import existing
from .publish import publish_contents
from .receipts import InputResult, JobResult, load_results, save_result
from .repack import copy_sources, stored_sources

TREATMENT = ("fit", "crop_at", "lossless", "cuts", "keep_bars", "draw_dead")


@dataclass(frozen=True)
class Conditions:
    """A source must meet each that is given, with any of its values."""

    match: Sequence[str] = ()
    label: Sequence[str] = ()
    caption: Sequence[str] = ()
    min_motion: float | None = None


@dataclass
class _Chosen:
    dataset: Dataset
    record: SourceRecord
    stored: StoredSource

    def __str__(self) -> str:
        return f"{self.record.source} ({'+'.join(self.record.splits)}) of {self.dataset.url}"

    def about(self, sample: int = 0) -> dict[str, Any]:
        shard, entry, _ = self.stored.samples[sample]
        return json.loads(bytes(self.dataset.store.peek(self.stored.shards[shard], entry)))


def select(inputs: Sequence[str | os.PathLike[str]], new: str | os.PathLike[str], conditions: Conditions) -> Dataset:
    """Nothing is written until the selection is known to be sound."""
    datasets = list({each.pinned: each for each in map(open_dataset, inputs)}.values())
    url = absolute_url(new)
    if url in {each.url for each in datasets}:
        raise UserError(f"{url} is one of the datasets to select from. Name a new place for the selection.")
    _check_is_new(url)
    with retrying():
        chosen = _meeting(conditions, datasets)
        _check_one_kind(chosen)
        _add_marks(chosen, needed=len({each.dataset for each in chosen}) > 1)
    groups, left_out = _without_leaks(chosen)
    chosen, renamed = _named(groups, datasets)
    with leased(url, "Wait for it to end.") as lease, retrying():
        _check_is_new(url)  # again: the last holder may have made a version
        _copy(lease, chosen)
        contents = Contents.new([each.stored for each in chosen], [each.record for each in chosen], {})
        return publish_contents(lease, contents, {}, left_out, list(_notes(chosen, renamed)))


def _check_is_new(url: str) -> None:
    if existing(url):
        raise UserError(f"{url} is a dataset already. Name a new place for the selection.")


def _meeting(conditions: Conditions, datasets: Sequence[Dataset]) -> list[_Chosen]:
    """The cheapest condition comes first. An empty result is explained by the one that emptied it."""
    chosen = [_Chosen(one, *pair) for one in datasets for pair in zip(one.sources, stored_sources(one), strict=True)]
    verdicts: Sequence[object]

    def keep(verdicts: Sequence[object], lack: str) -> list[_Chosen]:
        if not any(verdicts):
            raise UserError(f"Nothing is selected: of {len(chosen):,} sources, none {lack}")
        return [each for each, verdict in zip(chosen, verdicts, strict=True) if verdict]

    if patterns := conditions.match:
        matches, example = matcher(patterns), chosen[0].record.source
        verdicts = [matches(each.record.source) for each in chosen]
        chosen = keep(verdicts, f"matches {' or '.join(patterns)}. Their names are like {example}.")
    if wanted := conditions.label:
        labels = _texts(chosen, "label")
        hint = suggest(wanted[0], set(filter(None, labels))) if any(labels) else "They have no labels."
        chosen = keep([label in wanted for label in labels], f"has the label {' or '.join(wanted)}. {hint}")
    if words := conditions.caption:
        captions = _texts(chosen, "caption")
        verdicts = [text and any(each.casefold() in text.casefold() for each in words) for text in captions]
        hint = "" if any(captions) else " They have no captions."
        chosen = keep(verdicts, f"has a caption with {' or '.join(words)} in it.{hint}")
    if (least := conditions.min_motion) is not None:
        if any(each.dataset.kind != "video" for each in chosen):
            raise UserError("Motion is measured in videos, so --min-motion does not apply to skeletons.")
        _measure([each for each in chosen if each.stored.measures.motion is None])
        motions = [each.stored.measures.motion or 0 for each in chosen]
        verdicts = [motion >= least for motion in motions]
        chosen = keep(verdicts, f"has a motion of {least:g} or more. The most is {max(motions):g}.")
    return chosen


def _texts(chosen: Sequence[_Chosen], field: str) -> list[str | None]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda each: each.about().get(field), chosen))


def _check_one_kind(chosen: Sequence[_Chosen]) -> None:
    kinds = {each.stored.kind: each.dataset.url for each in chosen}
    if len(kinds) > 1:
        held = ", and ".join(f"{url} holds {kind}" for kind, url in kinds.items())
        raise UserError(f"A dataset holds one kind of data, but {held}.")


def _add_marks(chosen: Sequence[_Chosen], needed: bool) -> None:
    """They are in the receipts. Where those are lost, or cannot be listed, the stored frames give them again."""
    for dataset in {each.dataset for each in chosen if can_list(each.dataset.url)}:
        own = {each.stored.key: each.stored for each in chosen if each.dataset is dataset}
        for known in (source for job in load_results(dataset.url) for source in job.sources):
            if (source := own.get(known.key)) and source.size == known.size:
                source.marks, source.origin = known.marks, known.origin
    if needed:
        _measure([each for each in chosen if not each.stored.marks and each.dataset.kind == "video"])


def _measure(chosen: Sequence[_Chosen]) -> None:
    """Finds marks and motion in the stored frames. Dead stretches stay as the dataset had them."""
    if not chosen:
        return
    with Progress("measuring", len(chosen)) as progress:
        for each in progress.counting(chosen):
            source, fingerprint, meter, shot = each.stored, Fingerprint(), MotionMeter(), 0
            for number, (shard, entry) in enumerate(source.places):
                about = each.about(number)
                frames = each.dataset.store.fetch(shard, range(entry + 1, entry + 1 + about["frames"]))
                for time, data in zip(about["times"], frames, strict=True):
                    small = thumbnail(payloads.decode(data, source.codec, *source.size)).copy()
                    fingerprint.add(time, small)
                    meter.add(time, small, follows_cut=about["shot"] != shot)
                    shot = about["shot"]
            source.marks, source.origin = fingerprint.finish(), origin_of(about)
            if source.measures.motion is None:
                source.measures = source.measures._replace(motion=meter.finish().motion)


def _without_leaks(chosen: Sequence[_Chosen]) -> tuple[list[list[_Chosen]], list[Rejection]]:
    """The groups of duplicates, and what is left out of them.

    No source may move, so where two datasets disagree, the one that holds a recording out prevails: test sets stay
    whole. A leak within one dataset is one that its owner imposed, and stays.
    """
    first: dict[tuple[Dataset, str], int] = {}
    links = [(first.setdefault((each.dataset, each.record.group), at), at) for at, each in enumerate(chosen)]
    if len({each.dataset for each in chosen}) > 1:
        _, found = links_between([each.stored for each in chosen])
        links += found
    members = defaultdict(list)
    for each, number in zip(chosen, components(len(chosen), links), strict=True):
        members[number].append(each)

    groups, left_out = [], []
    for group in members.values():
        leader = max(group, key=lambda each: (max(map(SPLITS.index, each.record.splits)), -len(each.record.splits)))
        splits = {split for each in group if each.dataset is leader.dataset for split in each.record.splits}
        kept: dict[tuple[str, str], _Chosen] = {}
        for each in sorted(group, key=lambda each: each.dataset is not leader.dataset):
            name, same = each.record.source, kept.get(each.stored.key)
            if same and same.record.splits == each.record.splits:
                if same.record.size != each.record.size:
                    left_out.append(Rejection(name, f"{each} is the same file as {same}, at another size"))
            elif each.dataset is leader.dataset or len(splits.union(each.record.splits)) == 1:
                kept[each.stored.key] = each
            else:
                left_out.append(Rejection(name, f"{each} would leak, as it repeats {leader}"))
        groups.append(list(kept.values()))
    return groups, left_out


def _named(groups: Sequence[Sequence[_Chosen]], datasets: Sequence[Dataset]) -> tuple[list[_Chosen], list[str]]:
    """The sources in the order of their names, and the new names of those that shared one."""
    folders = Counter(each.url.rpartition("/")[2] for each in datasets)
    names, renamed = Counter(each.stored.name for group in groups for each in group), []
    for group in groups:
        for each in group:
            if names[each.stored.name] > 1:
                folder = each.dataset.url.rpartition("/")[2]
                each.stored.name = f"{folder}{f'@{each.dataset.version}' * (folders[folder] > 1)}/{each.stored.name}"
                renamed.append(each.stored.name)
        first = min(each.stored.name for each in group)
        for each in group:
            each.record = replace(each.record, source=each.stored.name, group=first, measures=each.stored.measures)
    chosen = sorted((each for group in groups for each in group), key=lambda each: each.stored.name)
    for one, other in itertools.pairwise(chosen):
        if one.stored.name == other.stored.name:
            raise UserError(f"Two sources would be called {one.stored.name}. Leave one out with --match.")
    return chosen, sorted(renamed)


def _copy(lease: Lease, chosen: Sequence[_Chosen]) -> None:
    """A receipt keeps the marks, for a selection from this selection."""
    for dataset in dict.fromkeys(each.dataset for each in chosen):
        own = [each for each in chosen if each.dataset is dataset]
        copies = copy_sources(lease, dataset.url, (each.stored for each in own))
        for each, copy in zip(own, copies, strict=True):
            each.stored = copy
        results = [InputResult(copy.name, "", copy.digest, [copy]) for copy in copies]
        save_result(lease, {}, JobResult(list(copies[0].shards), results).to_bytes())


def _notes(chosen: Sequence[_Chosen], renamed: Sequence[str]) -> Iterator[str]:
    counts = Counter(each.dataset for each in chosen)
    for dataset, count in counts.items():
        yield f"Selected from {dataset.pinned}: {count:,} of {dataset.manifest.videos:,} sources."
    if renamed:
        yield f"Sources that shared a name now begin with their dataset's: {len(renamed):,}, such as {renamed[0]}."
    unlike = {name: {each.manifest.recipe[name] for each in counts if each.manifest.recipe} for name in TREATMENT}
    unlike |= {"size": {"{}×{}".format(*each.record.size) for each in chosen}, "fps": {each.fps for each in counts}}
    told = [f"{name} {' or '.join(sorted(map(str, own))[:4])}" for name, own in unlike.items() if len(own) > 1]
    if told and len(counts) > 1:
        yield f"The datasets are unlike, and each source stays as it was stored: {'; '.join(told)}."
    if empty := [split for split in SPLITS if not any(split in each.record.splits for each in chosen)]:
        yield f"Sources keep their splits, and none that was selected is in {' or '.join(empty)}."
    if leaks := overlaps([each.record for each in chosen]):
        yield f"{len(leaks)} recordings already had copies in more than one split. `frameloom data verify` lists them."
