"""The last part of `data erase` and `data prune`: deleting what the record of removals lists.

Writing that record is the moment at which either takes effect. The rest can be done again at any time, and whichever
command next holds the lease does it.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from ...config import home
from ...errors import UserError
from ...storage.files import list_folder
from ...storage.lease import Lease
from ..dataset import Dataset, sizes_in
from ..fetch import uncache
from ..manifest import (
    CENSUS,
    JOB_RESULTS,
    MANIFESTS,
    Rejection,
    can_list,
    latest_version,
    load,
    split_version,
    versions,
)
from ..removals import Removals, read_removals, write_removals
from .job import STORED_WITHOUT
from .publish import make_latest
from .receipts import InputResult, read_results, receipt_names, rewrite


def changeable(dataset: str | os.PathLike[str]) -> tuple[str, Removals]:
    """The URL of a dataset, which may be unfinished, and what has been removed from it so far."""
    url, version = split_version(dataset)
    if version:
        raise UserError(f"This works on all versions at once. Leave off @{version}.")
    if not can_list(url):
        raise UserError(f"{url} can only be read. Name the dataset's folder or bucket.")
    if not (latest_version(url) or receipt_names(url)):
        raise UserError(f"There is no dataset at {url}.")
    return url, read_removals(url)


def live_versions(url: str, removals: Removals) -> Iterator[Dataset]:
    return (Dataset(url, *load(url, version)) for version in versions(url) if version not in removals.versions)


def remove(lease: Lease, removals: Removals) -> None:
    write_removals(lease, removals)
    finish_removing(lease)


def finish_removing(lease: Lease) -> Removals:
    url, removals = lease.url, read_removals(lease.url)
    if not removals.unfinished:
        return removals
    if (latest := latest_version(url)) != (successor := removals.successor(latest)) and successor:
        make_latest(lease, successor)
    # Manifests go first, so that a version that opens is whole.
    paths = [f"{MANIFESTS}/{version}.json" for version in versions(url) if version in removals.versions]
    paths += sorted(sizes_in(url).keys() & removals.files)
    if removals.unfinished == "erase":
        paths += _strip_receipts(lease, removals) + [f"{CENSUS}/{name}" for name in list_folder(f"{url}/{CENSUS}")]
    for path in paths:
        if not lease.remove(f"{url}/{path}"):
            raise UserError(
                f"Deleting {url}/{path} is not allowed, so its bytes are still there. "
                "Run this again with the right to delete (s3:DeleteObject)."
            )
    uncache(removals.files)
    for version in removals.versions:
        (home() / "sheets" / f"{version}.png").unlink(missing_ok=True)
    write_removals(lease, removals := replace(removals, unfinished=""))
    return removals


def _strip_receipts(lease: Lease, removals: Removals) -> list[str]:
    """Gives those to delete: the damaged, since nobody can tell what is in them."""
    damaged = []
    for name, job in read_results(lease.url, receipt_names(lease.url)):
        if job is None:
            damaged.append(f"{JOB_RESULTS}/{name}")
        elif (inputs := [rest for each in job.inputs if (rest := _stripped(each, removals))]) != job.inputs:
            rewrite(lease, name, replace(job, inputs=inputs))
    return damaged


def _stripped(result: InputResult, removals: Removals) -> InputResult | None:
    """A tar keeps its other videos."""
    names = [each.name for each in result.sources if removals.covers(*each.key)]
    names += [each.source for each in result.rejected if removals.covers(each.source)]
    if result.name in names or removals.covers(result.name):
        return None
    if not names:
        return result
    sources, rejected = [each for each in result.sources if each.name not in names], unnamed(result.rejected, names)
    return replace(result, sources=sources, rejected=rejected, erased=result.erased + len(names))


def unnamed(rejected: Iterable[Rejection], names: Collection[str]) -> list[Rejection]:
    """Without what is said of these videos and their sidecars."""
    return [
        Rejection(source, without_names(reason, names))
        for source, reason in rejected
        if source not in names and not any(f"; {name} {STORED_WITHOUT}" in reason for name in names)
    ]


def without_names(text: str, names: Collection[str]) -> str:
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<= ){re.escape(name)}(?=, | \(| was split|\.$)", "an erased video", text)
    return text
