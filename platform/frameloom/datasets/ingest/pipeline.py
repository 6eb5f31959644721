"""From a folder, file or bucket to a version of a dataset. What an earlier job finished is not decoded again."""

import contextlib
import gc
import itertools
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from ..dataset import Dataset, sizes_in
from ..manifest import (
    EARLIER_SETTINGS,
    INDEX,
    JOB_RESULTS,
    LATEST,
    MANIFESTS,
    SHARDS,
    Key,
    Rejection,
    SourceRecord,
    StoredSource,
    can_list,
    latest_version,
    load,
    split_version,
)
from ..removals import REMOVED, Removals, read_removals
from ..shelf import Shelve, shelf
from ..splits.assignment import SplitDecision, SplitHistory, by_key, decide_splits, history_of
from ..splits.balance import Splits
from . import census
from .census import Census, LongWay
from .contents import Contents
from .decoder import end_idle_decoders
from .inputs import SIDECARS, InputFiles, Listing, by_name, inputs_in, list_source, printable
from .job import IngestJob, digest_of, run_job
from .publish import contents_of, publish_contents
from .receipts import READER, InputResult, JobResult, read_results, receipt_name, receipt_names, save_result
from .recipe import Recipe
from .removing import finish_removing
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
    erased: list[str]
    """Inputs that are, or hold, a video that `data erase` has removed. It is not stored again."""


def on_this_machine(work: Callable[[IngestJob], bytes], jobs: Sequence[IngestJob]) -> Iterator[bytes]:
    """One thread for each core, which waits for its own decoding process."""
    cores = usable_cores()
    pool = ThreadPoolExecutor(cores)
    try:
        # No list of them, which would keep every result.
        futures = (pool.submit(work, replace(job, threads=min(8, max(1, cores // len(jobs))))) for job in jobs)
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
    if latest := latest_version(url):
        successor = read_removals(url).successor(latest)  # another only while an erase is unfinished, or left nothing
        return Dataset(url, *load(url, successor)) if successor else None
    expected = (REMOVED, LATEST, MANIFESTS, SHARDS, INDEX, JOB_RESULTS, "", "lost+found")
    if others := [name for name in list_folder(url) if name not in expected and not is_hidden(name)]:
        raise UserError(
            f"{url} holds other files, such as {printable(min(others))}. Name a new or empty place for the dataset."
        )
    return None


@contextlib.contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Millions of records stay alive until the end, and the collector would keep going through them."""
    before = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@_collecting_rarely()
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
    plan = _plan(listing, recipe)
    if not plan.inputs:
        raise UserError(_why_nothing(source, listing, recipe, plan.left_out, _closed_folders(listing)))
    with leased(url, "Wait for it to end.") as lease, retrying(), shelf() as shelve:
        removals = finish_removing(lease)
        _check_same_samples(before := existing(lease.url), recipe)  # again: the last holder may have made a version
        work = _Work(lease, plan, removals, executor, shelve)
        if before and not plan.rules:
            with contextlib.suppress(LongWay):
                return _add(work, before, Census.of(before))
        return _mirror(work, before, source)


class _Plan(NamedTuple):
    listing: Listing
    recipe: Recipe
    rules: SplitRules | None
    everything: list[InputFiles]
    inputs: list[InputFiles]
    """Those that the rules and the limit leave."""
    left_out: list[str]


def _plan(listing: Listing, recipe: Recipe) -> _Plan:
    everything = list(inputs_in(listing, recipe))
    rules = SplitRules(listing, recipe) if recipe.has_split_rules else None
    inputs, left_out = _chosen(by_name(everything), recipe, rules) if rules or recipe.limit else (everything, [])
    return _Plan(listing, recipe, rules, everything, inputs, left_out)


class _Work:
    """Gets inputs decoded, unless a receipt shows that they have been."""

    def __init__(self, lease: Lease, plan: _Plan, removals: Removals, executor: Executor, shelve: Shelve) -> None:
        self.lease, self.plan, self.settings = lease, plan, plan.recipe.sample_settings()
        self._removals, self._executor, self._shelve = removals, executor, shelve
        self._erased = {each.name for each in plan.inputs if removals.covers(each.name)} if removals.erased else set()
        self.inputs = [each for each in plan.inputs if each.name not in self._erased] if self._erased else plan.inputs
        self._decoded: list[str] = []
        self._outdated = 0

    def earlier(self, receipts: Sequence[str]) -> list[JobResult]:
        """By reader, oldest first."""
        jobs = (self._shelved(job) for _, job in read_results(self.lease.url, receipts) if job)
        return sorted(jobs, key=lambda job: job.reader)

    def results(self, inputs: Sequence[InputFiles], earlier: Sequence[JobResult]) -> dict[str, InputResult]:
        done = _already_done(self.lease, self.plan, inputs, earlier, set(self._removals.files))
        if not (pending := by_name(each for each in inputs if each.name not in done)):
            return done
        root, recipe, erased = self.plan.listing.root, self.plan.recipe, Removals(self._removals.erased)
        jobs = [IngestJob(root, self.lease, recipe, group, removals=erased) for group in _grouped(pending, self.inputs)]
        with Progress("sharding", len(inputs)) as progress:
            progress.update(len(done))
            for data in self._executor(run_job, jobs):
                job = self._shelved(JobResult.from_bytes(data, receipt_name(self.settings, data)))
                done |= {each.name: each for each in job.inputs}
                progress.update(len(done))
        readers = {result.name: job.reader for job in earlier for result in job.inputs}
        self._outdated += sum(readers.get(each.name, READER) < READER for each in pending)
        self._decoded += [each.name for each in pending]
        return done

    def _shelved(self, job: JobResult) -> JobResult:
        job.shelve_marks(self._shelve)
        return job

    def rejected(self, done: Mapping[str, InputResult]) -> list[Rejection]:
        names = sorted(name for name, result in done.items() if result.rejected)
        return [each for name in names for each in done[name].rejected] + _closed_folders(self.plan.listing)

    def erased(self, done: Mapping[str, InputResult]) -> list[Rejection]:
        names = {*self._erased, *(name for name, result in done.items() if result.erased)}
        return [Rejection(name, "it has been erased from this dataset") for name in sorted(names)]

    def summary(self, dataset: Dataset, done: Mapping[str, InputResult]) -> IngestSummary:
        """`done` may lack inputs that are simply stored."""
        unused = {name for name, result in done.items() if not (result.sources or result.rejected or result.erased)}
        used = {path for each in self.plan.everything if each.name not in unused for path in each.paths}
        erased = [each.source for each in self.erased(done)]
        ignored = sum(path not in used for path in self.plan.listing.files)
        return IngestSummary(dataset, len(set(self._decoded)), [], [], ignored, [], [], self._outdated, erased)


def _mirror(work: _Work, before: Dataset | None, source: str) -> IngestSummary:
    """Makes the version from all that is in the source."""
    lease, (listing, recipe, rules, everything, _, left_out) = work.lease, work.plan
    earlier = work.earlier(receipt_names(lease.url, work.settings))
    done = work.results(work.inputs, earlier)
    encoded, rejected = [each for result in done.values() for each in result.sources], work.rejected(done)
    listed = _splits_in(before, encoded) if before else {}
    _check_nothing_is_lost({name for name, _ in listed}, encoded, listing, done.values())

    shares, unmatched = None, list[str]()
    if rules:  # a tar's videos have names only now
        names = {each.name for each in encoded} | {each.name for each in everything if each.reader != "tar"}
        shares, unmatched = rules.assign(names | {r.source for r in rejected if suffix(r.source) not in SIDECARS})
        left_out = left_out + sorted(each.name for each in encoded if not shares[each.name])
        encoded = [each for each in encoded if shares[each.name]]
    encoded, misfits = _of_one_kind(sorted(encoded, key=lambda each: each.key))
    if not encoded:
        raise UserError(_why_nothing(source, listing, recipe, left_out, rejected or work.erased(done)))

    history = SplitHistory()
    # With rules or without them, the same assignment means something else.
    if before and Recipe.model_validate(before.manifest.recipe).has_split_rules == recipe.has_split_rules:
        known = [each for job in earlier for each in job.sources]
        history = history_of(before, listed, encoded, known, printable(listing.root.rpartition("/")[2]))
    decision = decide_splits(encoded, shares, history)
    decision.refused.extend(misfits)
    notes = [f"Names in the imposed split that match no source: {len(unmatched):,}."] if unmatched else []
    after = publish_contents(
        lease,
        contents_of(encoded, decision),
        recipe.model_dump(mode="json"),
        _once_each(rejected) + decision.refused,
        notes + decision.notes,
    )
    if len(encoded) >= census.FEWEST_SOURCES and after.kind == "video" and not (rules or decision.notes):
        _count(
            work, after, Census.empty(lease.url), work.inputs, [*done.values()], [*encoded, *history.removed], decision
        )

    removed = sorted({name for name, _ in listed}.difference(each.name for each in encoded))
    moved = _moved(listed, decision.records)
    return replace(work.summary(after, done), removed=removed, left_out=left_out, unmatched=unmatched, moved=moved)


def _add(work: _Work, before: Dataset, known: Census) -> IngestSummary:
    """Makes the same version as `_mirror` from only the new inputs, or raises `LongWay`."""
    lease, inputs = work.lease, known.unseen(work.inputs)
    receipts = sorted(set(receipt_names(lease.url, work.settings)).difference(known.receipts))
    done = work.results(inputs, work.earlier(receipts))
    near, history = known.around([each for result in done.values() for each in result.sources])
    results = [*done.values(), *near]
    encoded = sorted((each for result in results for each in result.sources), key=lambda each: each.key)
    if (decision := decide_splits(encoded, None, history)).notes:
        raise LongWay
    done |= {each.name: each for each in known.remarks}
    after = publish_contents(
        lease,
        contents_of(encoded, decision, Contents.of(before)),
        work.plan.recipe.model_dump(mode="json"),
        _once_each(work.rejected(done)) + known.refused + decision.refused,
        notes=[],
    )
    _count(work, after, known, inputs, results, encoded, decision)
    return work.summary(after, done)


def _count(
    work: _Work,
    after: Dataset,
    known: Census,
    inputs: Sequence[InputFiles],
    results: Sequence[InputResult],
    everyone: Sequence[StoredSource],
    decision: SplitDecision,
) -> None:
    """Unless an input is done only in part, which a census cannot note."""
    if not any(result.passing and result.sources for result in results):
        receipts = receipt_names(work.lease.url, work.settings)
        known.adding(work.lease, receipts, inputs, results, everyone, decision).store(work.lease, after.version)


def _closed_folders(listing: Listing) -> list[Rejection]:
    return [Rejection(printable(name), reason) for name, reason in listing.closed.items()]


def _once_each(rejected: Sequence[Rejection]) -> list[Rejection]:
    """A camera file or a sidecar may fail many sources."""
    counts, reasons = Counter(each.source for each in rejected), dict(reversed(rejected))
    more = {name: f" (likewise for {count - 1:,} more)" for name, count in counts.items() if count > 1}
    return [Rejection(name, reasons[name] + more.get(name, "")) for name in counts]


def _check_nothing_is_lost(
    before: set[str], encoded: Sequence[StoredSource], listing: Listing, results: Iterable[InputResult]
) -> None:
    """A video that could not be read has not left the source."""
    unread = {printable(path): "it cannot be looked at" for path, file in listing.files.items() if not file.stamp}
    unread.update(each for result in results for each in result.rejected if each.source in result.passing)
    unread.update(_closed_folders(listing))
    for name in sorted(before.difference(each.name for each in encoded)):
        for place in itertools.accumulate(name.split("/"), "{}/{}".format):
            if place in unread:
                raise UserError(
                    f"Cannot read {place}: {unread[place]}. A new version would lack {name}, so none was made. "
                    "Run this again once it can be read, or move it out of the source."
                )


def _splits_in(dataset: Dataset, encoded: Iterable[StoredSource]) -> dict[Key, Splits]:
    lines = dataset.lines("sources")
    return by_key(((line["source"], line["digest"], (part[0] for part in line["parts"])) for line in lines), encoded)


def _moved(old: Mapping[Key, Splits], records: Sequence[SourceRecord]) -> list[SplitChange]:
    if not old:
        return []
    gone = old.keys() - ((each.source, each.digest) for each in records if each.parts)
    renamed, changed = ({key[by]: old[key] for key in sorted(gone)} for by in (1, 0))
    return [
        SplitChange(each.source, "+".join(was), "+".join(each.splits))
        for each in records
        if (was := old.get((each.source, each.digest)) or renamed.get(each.digest) or changed.get(each.source))
        and each.parts
        and was != each.splits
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
    lease: Lease, plan: _Plan, inputs: Sequence[InputFiles], earlier: Sequence[JobResult], removed: set[str]
) -> dict[str, InputResult]:
    sizes, root = sizes_in(lease.url), plan.listing.root
    candidates = defaultdict(list)
    for job in earlier:
        # A job that has lost a file is done again whole, which makes the same file. Those that were pruned stay away.
        pruned = {each for each in job.shards if each.tar.path in removed or each.entries.path in removed}
        files = (file for each in job.shards if each not in pruned for file in (each.tar, each.entries))
        if job.reader == READER and all(sizes.get(file.path) == file.size for file in files):
            for result in job.inputs:
                is_pruned = pruned and any(shard in pruned for each in result.sources for shard, _ in each.places)
                if not (result.passing or is_pruned):
                    candidates[result.name].append((job, result))
    done, restamped = {}, defaultdict(list)
    for each in inputs:
        if not (own := candidates.get(each.name)):
            continue
        if same := [result for _, result in own if result.stamp == each.stamp]:
            done[each.name] = same[0]
        elif is_local(root) and (digest := digest_of(Path(root), each)):
            for job, result in own:
                if result.digest == digest:  # it was only copied or touched
                    done[each.name] = result
                    restamped[tuple(job.shards)].append(replace(result, stamp=each.stamp))
                    break
    for shards, results in restamped.items():  # so that the next ingest need not read them
        save_result(lease, plan.recipe.sample_settings(), JobResult(list(shards), results).to_bytes())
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
    counts = Counter(each.kind for each in encoded)
    wanted = max(counts, key=lambda name: (name == "videos", counts[name], name), default="")
    others = [
        Rejection(s.name, f"a skeleton of {s.size[0]} joints, among {wanted}") for s in encoded if s.kind != wanted
    ]
    return [each for each in encoded if each.kind == wanted], others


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
