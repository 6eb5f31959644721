"""Drops old versions of a dataset, and the files that no other version uses."""

import os
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ...errors import UserError
from ...storage.lease import leased
from ...storage.retry import retrying
from ..dataset import Dataset, files_of, sizes_in
from ..manifest import latest_version, load, versions
from ..removals import read_removals
from .receipts import load_results
from .removing import changeable, finish_removing, live_versions, remove


@dataclass(frozen=True)
class Pruning:
    url: str
    kept: list[str]
    dropped: list[str]
    files: dict[str, int]
    """Those to delete, with their sizes."""
    unfinished: bool
    """Whether an earlier command was stopped while it was deleting."""


def plan_pruning(dataset: str | os.PathLike[str], needed: Collection[str]) -> Pruning:
    """Keeps the latest version and those that are `needed`. Changes nothing."""
    url, removals = changeable(dataset)
    if (latest := latest_version(url)) is None:
        raise UserError(f"{url} has no version yet. Run the same `frameloom shard` again to finish it.")
    present = [version for version in versions(url) if version not in removals.versions]
    # By name, so that a latest version that cannot be found is an error.
    kept = sorted({*filter(None, [removals.successor(latest)]), *(version for version in present if version in needed)})
    used = {file.path for version in kept for file in files_of(Dataset(url, *load(url, version)))}
    published = {shard for version in live_versions(url, removals) for shard in version.manifest.shards}
    for job in load_results(url):  # the work of an ingest that has yet to finish, and videos that are in no split
        samples = Counter(shard for source in job.sources for shard, _ in source.places)
        unpublished = (shard for shard, count in samples.items() if count == shard.samples and shard not in published)
        used.update(file.path for shard in unpublished for file in (shard.tar, shard.entries))
    files = {path: size for path, size in sorted(sizes_in(url).items()) if path not in used}
    return Pruning(url, kept, [version for version in present if version not in kept], files, bool(removals.unfinished))


def prune(planned: Pruning, needed: Callable[[], Collection[str]]) -> None:
    """`needed` is asked again, since a run may have begun while the user was reading the plan."""
    with leased(planned.url, "Wait for it to end.") as lease, retrying():
        finish_removing(lease)
        pruning = plan_pruning(lease.url, needed())
        if not (set(pruning.dropped) <= set(planned.dropped) and pruning.files.keys() <= planned.files.keys()):
            raise UserError(f"{lease.url} has changed meanwhile, so nothing was dropped. Run this again.")
        removals = read_removals(lease.url)
        pruned, files = sorted([*removals.pruned, *pruning.dropped]), sorted({*removals.files, *pruning.files})
        remove(lease, replace(removals, pruned=pruned, files=files, unfinished="prune"))
