"""From a folder, file or bucket to a version of a dataset. Only what no receipt covers is decoded."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..config import usable_cores
from ..errors import UserError
from ..lease import leased
from ..media.names import is_hidden
from ..patience import patient
from ..progress import Progress
from ..storage import absolute_url, is_local
from . import receipts
from .dataset import Dataset, open_dataset
from .decoder import end_idle_decoders
from .imposed import shares_by_name
from .inputs import Input, find_inputs, printable
from .job import Job, digest_of, run_job
from .listing import Listing, list_source
from .manifest import INDEX, LATEST, MANIFESTS, RECEIPTS, SHARDS, latest_version, names_in, split_version
from .publish import Written, publish
from .receipts import Outcome, Receipt
from .recipe import Recipe
from .verify import sizes_in

FILE_COST = 64 << 10  # bytes of video that take as long as one more input does
LARGEST_JOB = 512 << 20

Executor = Callable[[Callable[[Job], bytes], Sequence[Job]], Iterable[bytes]]
"""Like `map`, in any order. It is called only when there is work."""
Done = dict[str, tuple[Receipt, Outcome]]


@dataclass(frozen=True)
class Summary:
    dataset: Dataset
    decoded: int
    """Inputs read by this call. Earlier calls had done the others."""
    removed: list[str]
    """Sources of the version before that this one lacks."""
    left_out: list[str]
    """Sources that an imposed split does not name."""
    ignored: int
    """Files that are no part of any source."""


def on_this_machine(work: Callable[[Job], bytes], jobs: Sequence[Job]) -> Iterator[bytes]:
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
    if is_local(url) and os.path.isfile(url):
        raise UserError(f"{url} is a file. The dataset comes second, and is a folder: frameloom shard SOURCE DATASET.")
    if latest_version(url):
        return open_dataset(url)
    others = [
        name for name in names_in(url) if name not in (LATEST, MANIFESTS, SHARDS, INDEX, RECEIPTS, "", "lost+found")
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
) -> Summary:
    """The result depends on the files and the recipe, and not on the executor or on interruptions."""
    source, url = absolute_url(source), absolute_url(dataset)
    if f"{source}/".startswith(f"{url}/"):
        raise UserError("The dataset must not be, or hold, its own source.")
    listing = list_source(source)
    _check_same_samples(existing(url), recipe)
    everything = find_inputs(listing, recipe)
    shares_of = shares_by_name(listing, recipe) if recipe.imposes_split else None
    inputs, left_out = _chosen(everything, recipe, shares_of)
    if not inputs:
        raise UserError(_why_nothing(source, listing, recipe, left_out))
    with leased(url, "Wait for it to end."), patient():
        return _ingest(_Selection(source, listing, everything, inputs, left_out, shares_of), url, recipe, executor)


class _Selection(NamedTuple):
    source: str
    listing: Listing
    everything: Sequence[Input]
    inputs: Sequence[Input]
    left_out: list[str]
    shares_of: Callable[[str], dict[str, float]] | None


def _ingest(selection: _Selection, url: str, recipe: Recipe, executor: Executor) -> Summary:
    source, listing, everything, inputs, left_out, shares_of = selection
    _check_same_samples(before := existing(url), recipe)  # again: the claim's last holder may have made a version
    earlier = list(receipts.load(url, recipe.sample_settings()))
    done = _already_done(url, listing, inputs, earlier)
    pending = [each for each in inputs if each.name not in done]
    if pending:
        jobs = [Job(listing.root, url, recipe, group) for group in _grouped(pending, sum(map(_cost, inputs)))]
        with Progress("sharding", len(inputs)) as progress:
            progress.update(len(done))
            for receipt in map(Receipt.from_bytes, executor(run_job, jobs)):
                done |= {outcome.name: (receipt, outcome) for outcome in receipt.outcomes}
                progress.update(len(done))

    written = [each for receipt, outcome in done.values() for each in receipt.written(outcome)]
    rejected = [each for _, outcome in done.values() for each in outcome.rejected]
    rejected += [{"source": printable(name), "reason": reason} for name, reason in listing.closed.items()]
    imposed = {each.key[0]: shares_of(each.key[0]) for each in written} if shares_of else None
    if imposed is not None:  # a tar's videos have names only now
        left_out += [name for name, shares in imposed.items() if not shares]
        written = [each for each in written if imposed[each.key[0]]]
    written = _of_one_kind(written, rejected)
    if not written:
        raise UserError(_why_nothing(source, listing, recipe, left_out, rejected))

    # Under another rule, the earlier lots mean something else.
    is_same_rule = before and Recipe.model_validate(before.manifest.recipe).imposes_split == recipe.imposes_split
    lots = {(name, digest): tuple(lot) for name, digest, lot in before.lines("lots")} if before and is_same_rule else {}
    gone = lots.keys() - {each.key for each in written}
    known = (each for receipt in earlier for outcome in receipt.outcomes for each in receipt.written(outcome))
    removed = {each.key: each for each in known if each.key in gone} if gone else {}
    result = publish(
        url,
        written,
        recipe=recipe.model_dump(mode="json"),
        rejected=rejected,
        imposed=imposed,
        earlier=lots,
        removed=[removed[key] for key in sorted(removed)],
    )
    names = {each.key[0] for each in written}
    unused = {each.name for each in inputs if not (done[each.name][1].sources or done[each.name][1].rejected)}
    used = {path for each in everything if each.name not in unused for path in (*each.files, each.cameras)}
    lost = [each.source for each in before.sources if each.source not in names] if before else []
    return Summary(result, len(pending), lost, left_out, len(listing.files.keys() - used))


def _check_same_samples(before: Dataset | None, recipe: Recipe) -> None:
    if before and not before.manifest.recipe:
        raise UserError(f"{before.url} was written from arrays, and cannot take videos. Name a new dataset.")
    old = Recipe.model_validate(before.manifest.recipe).sample_settings() if before else {}
    new = recipe.sample_settings()
    if before and (changes := [f"{name} {old[name]} (now {new[name]})" for name in new if old[name] != new[name]]):
        raise UserError(f"{before.url} was made with {', '.join(changes)}. Keep its settings, or name a new dataset.")


def _chosen(
    inputs: Sequence[Input], recipe: Recipe, shares_of: Callable[[str], dict[str, float]] | None
) -> tuple[list[Input], list[str]]:
    by_split = defaultdict(list)
    for each in inputs:
        by_split[tuple(shares_of(each.name)) if shares_of and each.reader != "tar" else ("any",)].append(each)
    left_out = [each.name for each in by_split.pop((), []) if each.reader != "maybe-video"]
    chosen = set()
    for group in by_split.values():
        count = min(len(group), recipe.limit or len(group))
        chosen |= {group[at * len(group) // count].name for at in range(count)}
    return [each for each in inputs if each.name in chosen], left_out


def _already_done(url: str, listing: Listing, inputs: Sequence[Input], earlier: Sequence[Receipt]) -> Done:
    sizes = sizes_in(url)
    candidates = defaultdict(list)
    for receipt in earlier:
        if all(sizes.get(file.path) == file.size for shard in receipt.shards for file in (shard.tar, shard.entries)):
            for outcome in receipt.outcomes:
                if outcome.is_final:
                    candidates[outcome.name].append((receipt, outcome))
    done = {}
    for each in inputs:
        same = [pair for pair in candidates[each.name] if pair[1].stamp == each.stamp]
        if not same and candidates[each.name] and is_local(listing.root):  # perhaps only copied or touched
            digest = digest_of(Path(listing.root), each)
            same = [pair for pair in candidates[each.name] if digest and pair[1].digest == digest]
        if same:
            done[each.name] = same[0]
    return done


def _cost(each: Input) -> int:
    return each.size + FILE_COST


def _grouped(pending: Sequence[Input], total_cost: int) -> Iterator[tuple[Input, ...]]:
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
