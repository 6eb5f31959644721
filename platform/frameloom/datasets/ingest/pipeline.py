"""From a folder, file or bucket to a version of a dataset. What an earlier job finished is not decoded again."""

import itertools
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...config import usable_cores
from ...errors import UserError
from ...media.names import is_hidden, suffix
from ...progress import Progress
from ...storage.files import absolute_url, is_local, list_folder
from ...storage.lease import Lease, leased
from ...storage.retry import retrying
from ..dataset import Dataset, open_dataset, sizes_in
from ..manifest import (
    EARLIER_SETTINGS,
    INDEX,
    JOB_RESULTS,
    LATEST,
    MANIFESTS,
    SHARDS,
    Rejection,
    StoredSource,
    can_list,
    latest_version,
    split_version,
)
from ..splits.assignment import history_of
from .decoder import end_idle_decoders
from .inputs import SIDECARS, InputFiles, Listing, find_inputs, list_source, printable
from .job import READER, IngestJob, InputResult, JobResult, digest_of, load_results, run_job, save_result
from .publish import publish
from .recipe import Recipe
from .split_rules import SplitRules

FILE_COST = 64 << 10  # bytes of video that take as long as one more input does
LARGEST_JOB = 512 << 20

Executor = Callable[[Callable[[IngestJob], bytes], Sequence[IngestJob]], Iterable[bytes]]
"""Like `map`, in any order. It is called only when there is work."""


class SplitChange(NamedTuple):
    source: str
    before: str
    after: str


@dataclass(frozen=True)
class IngestSummary:
    dataset: Dataset
    decoded: int
    """Inputs read by this call. Earlier calls had done the others."""
    removed: list[str]
    """Sources of the version before that this one lacks."""
    left_out: list[str]
    """Sources that the split rules do not name."""
    ignored: int
    """Files that are no part of any source."""
    unmatched: list[str]
    """Names in the split rules that are no source's."""
    moved: list[SplitChange]
    """Sources that are in another split than in the version before."""
    outdated: int
    """Inputs that were read again, because an earlier release had read them."""


def on_this_machine(work: Callable[[IngestJob], bytes], jobs: Sequence[IngestJob]) -> Iterator[bytes]:
    """One thread for each core, which waits for its own decoding process."""
    cores = usable_cores()
    pool = ThreadPoolExecutor(cores)
    try:
        futures = [pool.submit(work, replace(job, threads=min(8, max(1, cores // len(jobs))))) for job in jobs]
        yield from (future.result() for future in as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)
        end_idle_decoders()


def existing(dataset: str | os.PathLike[str]) -> Dataset | None:
    """The latest version, if there is one. Refuses a place that holds something else."""
    url, version = split_version(dataset)
    if version:
        raise UserError(f"A version never changes. Leave off @{version} to make a new one.")
    if not can_list(url):
        raise UserError(f"{url} can only be read. Write the dataset to a folder or a bucket.")
    if is_local(url) and os.path.isfile(url):
        raise UserError(f"{url} is a file. The dataset comes second, and is a folder: frameloom shard SOURCE DATASET.")
    if latest_version(url):
        return open_dataset(url)
    expected = (LATEST, MANIFESTS, SHARDS, INDEX, JOB_RESULTS, "", "lost+found")
    if others := [name for name in list_folder(url) if name not in expected and not is_hidden(name)]:
        raise UserError(
            f"{url} holds other files, such as {printable(min(others))}. Name a new or empty place for the dataset."
        )
    return None


def ingest(
    source: str | os.PathLike[str],
    dataset: str | os.PathLike[str],
    recipe: Recipe,
    executor: Executor = on_this_machine,
) -> IngestSummary:
    """The result depends on the files and the recipe, and not on the executor or on interruptions."""
    source, url = absolute_url(source), absolute_url(dataset)
    if f"{source}/".startswith(f"{url}/"):
        raise UserError("The dataset must not be, or hold, its own source.")
    listing = list_source(source)
    _check_same_samples(existing(url), recipe)
    everything = find_inputs(listing, recipe)
    rules = SplitRules(listing, recipe) if recipe.has_split_rules else None
    inputs, left_out = _chosen(everything, recipe, rules)
    if not inputs:
        raise UserError(_why_nothing(source, listing, recipe, left_out, _closed_folders(listing)))
    with leased(url, "Wait for it to end.") as lease, retrying():
        _check_same_samples(before := existing(lease.url), recipe)  # again: the last holder may have made a version
        earlier = list(load_results(lease.url, recipe.sample_settings()))
        done = _already_done(lease, listing, recipe, inputs, earlier)
        pending = [each for each in inputs if each.name not in done]
        if pending:
            jobs = [IngestJob(listing.root, lease, recipe, group) for group in _grouped(pending, inputs)]
            with Progress("sharding", len(inputs)) as progress:
                progress.update(len(done))
                for result in map(JobResult.from_bytes, executor(run_job, jobs)):
                    done |= {each.name: each for each in result.inputs}
                    progress.update(len(done))

        encoded = [each for result in done.values() for each in result.sources]
        rejected = [each for name in sorted(done) for each in done[name].rejected] + _closed_folders(listing)
        if before:
            _check_nothing_is_lost(before, encoded, listing, done.values())
        shares, unmatched = None, list[str]()
        if rules:  # a tar's videos have names only now
            names = {each.name for each in encoded} | {each.name for each in everything if each.reader != "tar"}
            shares, unmatched = rules.assign(names | {r.source for r in rejected if suffix(r.source) not in SIDECARS})
            left_out += [each.name for each in encoded if not shares[each.name]]
            encoded = [each for each in encoded if shares[each.name]]
        encoded, misfits = _of_one_kind(encoded)
        if not encoded:
            raise UserError(_why_nothing(source, listing, recipe, left_out, rejected))

        earlier.sort(key=lambda job: job.reader)
        history = None
        # With rules or without them, the same assignment means something else.
        if before and Recipe.model_validate(before.manifest.recipe).has_split_rules == recipe.has_split_rules:
            known = (each for job in earlier for result in job.inputs for each in result.sources)
            history = history_of(before, encoded, known, printable(listing.root.rpartition("/")[2]))
        after = publish(
            lease,
            encoded,
            recipe=recipe.model_dump(mode="json"),
            rules=shares,
            history=history,
            rejected=_once_each(rejected + misfits),
            notes=[f"Names in the imposed split that match no source: {len(unmatched):,}."] if unmatched else [],
        )

        names = {each.name for each in encoded}
        unused = {name for name, result in done.items() if not (result.sources or result.rejected)}
        used = {path for each in everything if each.name not in unused for path in each.paths}
        readers = {result.name: job.reader for job in earlier for result in job.inputs}
        return IngestSummary(
            after,
            decoded=len(pending),
            removed=[each.source for each in before.sources if each.source not in names] if before else [],
            left_out=left_out,
            ignored=len(listing.files.keys() - used),
            unmatched=unmatched,
            moved=_moved(before, after) if before else [],
            outdated=sum(readers.get(each.name, READER) < READER for each in pending),
        )


def _closed_folders(listing: Listing) -> list[Rejection]:
    return [Rejection(printable(name), reason) for name, reason in listing.closed.items()]


def _once_each(rejected: Sequence[Rejection]) -> list[Rejection]:
    """A camera file or a sidecar may fail many sources."""
    counts, reasons = Counter(each.source for each in rejected), dict(reversed(rejected))
    more = {name: f" (likewise for {count - 1:,} more)" for name, count in counts.items() if count > 1}
    return [Rejection(name, reasons[name] + more.get(name, "")) for name in counts]


def _check_nothing_is_lost(
    before: Dataset, encoded: Sequence[StoredSource], listing: Listing, results: Iterable[InputResult]
) -> None:
    """A video that could not be read has not left the source."""
    unread = {printable(path): "it cannot be looked at" for path, file in listing.files.items() if not file.stamp}
    unread.update(each for result in results for each in result.rejected if each.source in result.passing)
    unread.update(_closed_folders(listing))
    for name in sorted({each.source for each in before.sources} - {each.name for each in encoded}):
        for place in itertools.accumulate(name.split("/"), "{}/{}".format):
            if place in unread:
                raise UserError(
                    f"Cannot read {place}: {unread[place]}. A new version would lack {name}, so none was made. "
                    "Run this again once it can be read, or move it out of the source."
                )


def _moved(before: Dataset, after: Dataset) -> list[SplitChange]:
    old = {(each.source, each.digest): each.splits for each in before.sources}
    new = {(each.source, each.digest): each.splits for each in after.sources}
    renamed = {digest: splits for (name, digest), splits in old.items() if (name, digest) not in new}
    changed = {name: splits for (name, _), splits in old.items()}
    return [
        SplitChange(name, "+".join(was), "+".join(splits))
        for (name, digest), splits in new.items()
        if (was := old.get((name, digest)) or renamed.get(digest) or changed.get(name, splits)) != splits
    ]


def _check_same_samples(before: Dataset | None, recipe: Recipe) -> None:
    if before and not before.manifest.recipe:
        raise UserError(
            f"{before.url} was written from arrays or selected, and cannot take videos. Name a new dataset."
        )
    old = EARLIER_SETTINGS | Recipe.model_validate(before.manifest.recipe).sample_settings() if before else {}
    new = EARLIER_SETTINGS | recipe.sample_settings()
    if before and (changes := [f"{name} {old[name]} (now {new[name]})" for name in new if old[name] != new[name]]):
        raise UserError(f"{before.url} was made with {', '.join(changes)}. Keep its settings, or name a new dataset.")


def _chosen(
    inputs: Sequence[InputFiles], recipe: Recipe, rules: SplitRules | None
) -> tuple[list[InputFiles], list[str]]:
    shares = rules.assign([each.name for each in inputs if each.reader != "tar"])[0] if rules else {}
    by_split = defaultdict(list)
    for each in inputs:
        by_split[tuple(shares.get(each.name, ["any"]))].append(each)
    left_out = [each.name for each in by_split.pop((), []) if each.reader != "maybe-video"]
    chosen = set()
    for group in by_split.values():
        count = min(len(group), recipe.limit or len(group))
        chosen |= {group[at * len(group) // count].name for at in range(count)}
    return [each for each in inputs if each.name in chosen], left_out


def _already_done(
    lease: Lease, listing: Listing, recipe: Recipe, inputs: Sequence[InputFiles], earlier: Sequence[JobResult]
) -> dict[str, InputResult]:
    sizes = sizes_in(lease.url)
    candidates = defaultdict(list)
    for job in earlier:
        is_whole = all(sizes.get(file.path) == file.size for each in job.shards for file in (each.tar, each.entries))
        for result in job.inputs:
            if is_whole and job.reader == READER and not result.passing:
                candidates[result.name].append((job, result))
    done, restamped = {}, defaultdict(list)
    for each in inputs:
        if same := [result for _, result in candidates[each.name] if result.stamp == each.stamp]:
            done[each.name] = same[0]
        elif candidates[each.name] and is_local(listing.root) and (digest := digest_of(Path(listing.root), each)):
            for job, result in candidates[each.name]:
                if result.digest == digest:  # it was only copied or touched
                    done[each.name] = result
                    restamped[tuple(job.shards)].append(replace(result, stamp=each.stamp))
                    break
    for shards, results in restamped.items():  # so that the next ingest need not read them
        save_result(lease, recipe.sample_settings(), JobResult(list(shards), results).to_bytes())
    return done


def _grouped(pending: Sequence[InputFiles], inputs: Sequence[InputFiles]) -> Iterator[tuple[InputFiles, ...]]:
    """Both the number of jobs and their size grow with the root of the whole. A resumed run forms the same ones."""
    target = min(LARGEST_JOB, math.isqrt(sum(each.size + FILE_COST for each in inputs) * 4 * FILE_COST))
    group, cost = [], 0
    for each in pending:
        group.append(each)
        if (cost := cost + each.size + FILE_COST) >= target:
            yield tuple(group)
            group, cost = [], 0
    if group:
        yield tuple(group)


def _of_one_kind(encoded: list[StoredSource]) -> tuple[list[StoredSource], list[Rejection]]:
    """Videos, if there are any, or else the commonest skeleton; and the others."""

    def kind(each: StoredSource) -> str:
        return f"skeletons of {each.size[0]} joints" if each.codec == "float32" else "videos"

    counts = Counter(map(kind, encoded))
    wanted = max(counts, key=lambda name: (name == "videos", counts[name], name), default="")
    others = [
        Rejection(s.name, f"a skeleton of {s.size[0]} joints, among {wanted}") for s in encoded if kind(s) != wanted
    ]
    return [each for each in encoded if kind(each) == wanted], others


def _why_nothing(
    source: str, listing: Listing, recipe: Recipe, left_out: Sequence[str], rejected: Sequence[Rejection]
) -> str:
    source = printable(source)
    if rejected:
        reasons = "; ".join(f"{each.source}: {each.reason}" for each in rejected[:3])
        return f"No usable video in {source}. {reasons}{f'; and {len(rejected) - 3} more' if rejected[3:] else ''}."
    if left_out:
        return f"The imposed split names none of the {len(left_out)} sources in {source}, such as {left_out[0]}."
    wanted = [*recipe.include, *recipe.files[:1], *{each.file for each in recipe.generate.values() if each.file}]
    expected = f" The recipe looks for {', '.join(wanted)}." if wanted else ""
    return f"No usable video in {source}, among its {len(listing.files)} files.{expected}"
