"""From a folder, file or bucket to a version of a dataset. Only what no receipt covers is decoded."""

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
from ..manifest import INDEX, LATEST, MANIFESTS, RECEIPTS, SHARDS, can_list, latest_version, split_version
from ..splits.assignment import Lot
from ..splits.rules import SplitRules
from .decoder import end_idle_decoders
from .inputs import SIDECARS, VIDEO_SUFFIXES, InputFiles, Listing, find_inputs, list_source, printable
from .job import READER, IngestJob, InputResult, JobResult, digest_of, load_results, run_job, save_result
from .publish import Key, Written, publish
from .recipe import Recipe

FILE_COST = 64 << 10  # bytes of video that take as long as one more input does
LARGEST_JOB = 512 << 20

Executor = Callable[[Callable[[IngestJob], bytes], Sequence[IngestJob]], Iterable[bytes]]
"""Like `map`, in any order. It is called only when there is work."""
Done = dict[str, tuple[JobResult, InputResult]]


@dataclass(frozen=True)
class IngestSummary:
    dataset: Dataset
    decoded: int
    """Inputs read by this call. Earlier calls had done the others."""
    removed: list[str]
    """Sources of the version before that this one lacks."""
    left_out: list[str]
    """Sources that an imposed split does not name."""
    ignored: int
    """Files that are no part of any source."""
    unmatched: list[str]
    """Names in an imposed split that are no source's."""
    moved: list[dict[str, str]]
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
    others = [
        name for name in list_folder(url) if name not in (LATEST, MANIFESTS, SHARDS, INDEX, RECEIPTS, "", "lost+found")
    ]
    if others := [name for name in others if not is_hidden(name)]:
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
    imposed = SplitRules(listing, recipe) if recipe.has_split_rules else None
    inputs, left_out = _chosen(everything, recipe, imposed)
    if not inputs:
        raise UserError(_why_nothing(source, listing, recipe, left_out, _closed_folders(listing)))
    with leased(url, "Wait for it to end.") as lease, retrying():
        return _ingest(_Selection(source, listing, everything, inputs, left_out, imposed), lease, recipe, executor)


class _Selection(NamedTuple):
    source: str
    listing: Listing
    everything: Sequence[InputFiles]
    inputs: Sequence[InputFiles]
    left_out: list[str]
    imposed: SplitRules | None


def _ingest(selection: _Selection, lease: Lease, recipe: Recipe, executor: Executor) -> IngestSummary:
    source, listing, everything, inputs, left_out, imposed = selection
    _check_same_samples(before := existing(lease.url), recipe)  # again: the last holder may have made a version
    earlier = list(load_results(lease.url, recipe.sample_settings()))
    done = _already_done(lease, listing, recipe, inputs, earlier)
    pending = [each for each in inputs if each.name not in done]
    if pending:
        jobs = [IngestJob(listing.root, lease, recipe, group) for group in _grouped(pending, sum(map(_cost, inputs)))]
        with Progress("sharding", len(inputs)) as progress:
            progress.update(len(done))
            for receipt in map(JobResult.from_bytes, executor(run_job, jobs)):
                done |= {outcome.name: (receipt, outcome) for outcome in receipt.outcomes}
                progress.update(len(done))

    written = [each for receipt, outcome in done.values() for each in receipt.written(outcome)]
    rejected = [each for name in sorted(done) for each in done[name][1].rejected] + _closed_folders(listing)
    if before:
        _check_nothing_is_lost(before, written, _unread(listing, done))
    shares, unmatched = None, list[str]()
    if imposed:  # a tar's videos have names only now
        in_tars = {each.key[0] for each in written} | {
            each["source"] for each in rejected if suffix(each["source"]) not in SIDECARS
        }
        shares, unmatched = imposed.assign(in_tars | {each.name for each in everything if each.reader != "tar"})
        left_out += [each.key[0] for each in written if not shares[each.key[0]]]
        written = [each for each in written if shares[each.key[0]]]
    written = _of_one_kind(written, rejected)
    if not written:
        raise UserError(_why_nothing(source, listing, recipe, left_out, rejected))

    # Under another rule, the earlier lots mean something else.
    is_same_rule = before and Recipe.model_validate(before.manifest.recipe).has_split_rules == recipe.has_split_rules
    lots = {(name, digest): tuple(lot) for name, digest, lot in before.lines("lots")} if before and is_same_rule else {}
    gone = lots.keys() - {each.key for each in written}
    by_age = sorted(earlier, key=lambda receipt: receipt.reader)
    known = (each for receipt in by_age for outcome in receipt.outcomes for each in receipt.written(outcome))
    removed = {each.key: each for each in known if each.key in gone} if gone else {}
    result = publish(
        lease,
        written,
        recipe=recipe.model_dump(mode="json"),
        rejected=rejected,
        imposed=shares,
        earlier=lots,
        inherited=_inherited(before, written, lots, listing) if before else {},
        removed=[removed[key] for key in sorted(removed)],
        notes=[f"Names in the imposed split that match no source: {len(unmatched):,}."] if unmatched else [],
    )
    names = {each.key[0] for each in written}
    unused = {each.name for each in inputs if not (done[each.name][1].sources or done[each.name][1].rejected)}
    used = {path for each in everything if each.name not in unused for path in each.paths}
    readers = {outcome.name: receipt.reader for receipt in by_age for outcome in receipt.outcomes}
    return IngestSummary(
        result,
        decoded=len(pending),
        removed=[each.source for each in before.sources if each.source not in names] if before else [],
        left_out=left_out,
        ignored=len(listing.files.keys() - used),
        unmatched=unmatched,
        moved=_moved(before, result) if before else [],
        outdated=sum(readers.get(each.name, READER) < READER for each in pending),
    )


def _closed_folders(listing: Listing) -> list[dict[str, str]]:
    return [{"source": printable(name), "reason": reason} for name, reason in listing.closed.items()]


def _unread(listing: Listing, done: Done) -> dict[str, str]:
    """The files and folders that could not be read this time, and why."""
    reasons = {printable(path): "it cannot be looked at" for path, file in listing.files.items() if not file.stamp}
    failed = [each for _, outcome in done.values() for each in outcome.rejected if each["source"] in outcome.passing]
    return reasons | {each["source"]: each["reason"] for each in failed + _closed_folders(listing)}


def _check_nothing_is_lost(before: Dataset, written: Sequence[Written], unread: dict[str, str]) -> None:
    """A video that could not be read has not left the source."""
    for name in sorted({each.source for each in before.sources} - {each.key[0] for each in written}):
        for place in itertools.accumulate(name.split("/"), "{}/{}".format):
            if place in unread:
                raise UserError(
                    f"Cannot read {place}: {unread[place]}. A new version would lack {name}, so none was made. "
                    "Run this again once it can be read, or move it out of the source."
                )


def _inherited(before: Dataset, written: Sequence[Written], lots: dict[Key, Lot], listing: Listing) -> dict[Key, Lot]:
    """For each new source that takes the place of an old one, that one's lot. Of several, `train` prevails."""

    def places(name: str, digest: str) -> tuple[tuple[str, str], ...]:
        """The same bytes, else the same name, else another run of the same folder's frames."""
        folder, _, last = name.rpartition("/")
        is_run = "#" in last and suffix(last) not in VIDEO_SUFFIXES
        return ("digest", digest), ("name", name), ("folder", (folder or root) if is_run else name)

    root = printable(listing.root.rpartition("/")[2])
    gone = ({(each.source, each.digest) for each in before.sources} & lots.keys()) - {each.key for each in written}
    known = {
        place: lots[key] for key in sorted(gone, key=lambda key: ("train" in lots[key], key)) for place in places(*key)
    }
    return {each.key: known[place] for each in written for place in reversed(places(*each.key)) if place in known}


def _moved(before: Dataset, after: Dataset) -> list[dict[str, str]]:
    old = {(each.source, each.digest): each.splits for each in before.sources}
    new = {(each.source, each.digest): each.splits for each in after.sources}
    renamed = {digest: splits for (name, digest), splits in old.items() if (name, digest) not in new}
    changed = {name: splits for (name, _), splits in old.items()}
    return [
        {"source": name, "from": "+".join(was), "to": "+".join(splits)}
        for (name, digest), splits in new.items()
        if (was := old.get((name, digest)) or renamed.get(digest) or changed.get(name, splits)) != splits
    ]


def _check_same_samples(before: Dataset | None, recipe: Recipe) -> None:
    if before and not before.manifest.recipe:
        raise UserError(f"{before.url} was written from arrays, and cannot take videos. Name a new dataset.")
    old = Recipe.model_validate(before.manifest.recipe).sample_settings() if before else {}
    new = recipe.sample_settings()
    if before and (changes := [f"{name} {old[name]} (now {new[name]})" for name in new if old[name] != new[name]]):
        raise UserError(f"{before.url} was made with {', '.join(changes)}. Keep its settings, or name a new dataset.")


def _chosen(
    inputs: Sequence[InputFiles], recipe: Recipe, imposed: SplitRules | None
) -> tuple[list[InputFiles], list[str]]:
    shares = imposed.assign([each.name for each in inputs if each.reader != "tar"])[0] if imposed else {}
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
) -> Done:
    sizes = sizes_in(lease.url)
    candidates = defaultdict(list)
    for receipt in earlier:
        is_whole = all(
            sizes.get(file.path) == file.size for each in receipt.shards for file in (each.tar, each.entries)
        )
        for outcome in receipt.outcomes:
            if is_whole and receipt.reader == READER and not outcome.passing:
                candidates[outcome.name].append((receipt, outcome))
    done, restamped = {}, defaultdict(list)
    for each in inputs:
        same = [pair for pair in candidates[each.name] if pair[1].stamp == each.stamp]
        if not same and candidates[each.name] and is_local(listing.root):  # perhaps only copied or touched
            digest = digest_of(Path(listing.root), each)
            same = [pair for pair in candidates[each.name] if digest and pair[1].digest == digest]
            for receipt, outcome in same[:1]:
                restamped[tuple(receipt.shards)].append(replace(outcome, stamp=each.stamp))
        if same:
            done[each.name] = same[0]
    for shards, outcomes in restamped.items():  # so that the next ingest need not read them
        save_result(lease, recipe.sample_settings(), JobResult(list(shards), outcomes).to_bytes())
    return done


def _cost(each: InputFiles) -> int:
    return each.size + FILE_COST


def _grouped(pending: Sequence[InputFiles], total_cost: int) -> Iterator[tuple[InputFiles, ...]]:
    """Both the number of jobs and their size grow with the root of the whole. A resumed run forms the same ones."""
    target = min(LARGEST_JOB, math.isqrt(total_cost * 4 * FILE_COST))
    group, cost = [], 0
    for each in pending:
        group.append(each)
        if (cost := cost + _cost(each)) >= target:
            yield tuple(group)
            group, cost = [], 0
    if group:
        yield tuple(group)


def _of_one_kind(written: list[Written], rejected: list[dict[str, str]]) -> list[Written]:
    """Videos, if there are any, or else the commonest skeleton."""

    def kind(each: Written) -> str:
        return f"skeletons of {each.source.size[0]} joints" if each.codec == "float32" else "videos"

    counts = Counter(map(kind, written))
    wanted = max(counts, key=lambda name: (name == "videos", counts[name], name), default="")
    rejected += [
        {"source": each.key[0], "reason": f"a skeleton of {each.source.size[0]} joints, among {wanted}"}
        for each in written
        if kind(each) != wanted
    ]
    return [each for each in written if kind(each) == wanted]


def _why_nothing(
    source: str, listing: Listing, recipe: Recipe, left_out: Sequence[str], rejected: Sequence[dict[str, str]] = ()
) -> str:
    source = printable(source)
    if rejected:
        reasons = "; ".join(f"{each['source']}: {each['reason']}" for each in rejected[:3])
        return f"No usable video in {source}. {reasons}{f'; and {len(rejected) - 3} more' if rejected[3:] else ''}."
    if left_out:
        return f"The imposed split names none of the {len(left_out)} sources in {source}, such as {left_out[0]}."
    wanted = [*recipe.include, *recipe.files[:1], *{each.file for each in recipe.generate.values() if each.file}]
    expected = f" The recipe looks for {', '.join(wanted)}." if wanted else ""
    return f"No usable video in {source}, among its {len(listing.files)} files.{expected}"
