"""Removes videos from every version of a dataset, for good.

A version never changes, so one that holds such a video is withdrawn, and a copy without it takes its place. All copies
are written first. Then the record of removals is, and only then is anything deleted (`removing.py`).
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ...errors import UserError, suggest
from ...storage.lease import Lease, leased
from ...storage.retry import retrying
from ..dataset import Dataset, files_of, sizes_in
from ..manifest import Key, Moves, Rejection, Shard, SourceRecord, StoredSource
from ..removals import Removals, token
from ..shelf import shelf
from ..splits.duplicates import near_duplicates, parse_marks
from .contents import Contents
from .publish import store_manifest
from .receipts import load_results, note_moves
from .removing import changeable, finish_removing, live_versions, remove, unnamed, without_names
from .repack import repack


@dataclass(frozen=True)
class Erasure:
    url: str
    names: list[str]
    keys: set[Key]
    """What is still stored of these videos, under any name."""
    removals: Removals
    """With these videos among the erased."""
    versions: list[str]
    """Those that will be replaced."""
    kept: dict[Shard, set[int]]
    """For each tar that holds anything else too, the samples of other videos."""

    @property
    def copies(self) -> list[str]:
        """The other names of the same files."""
        return sorted({name for name, _ in self.keys}.difference(self.names))

    @property
    def digests(self) -> set[str]:
        """As tokens."""
        return {digest for name in self.names for digest in self.removals.erased[token(name)]}


def plan_erasure(dataset: str | os.PathLike[str], names: Sequence[str]) -> Erasure:
    """Changes nothing."""
    url, removals = changeable(dataset)
    names = sorted(set(names))
    erased = {token(name): set(removals.erased.get(token(name), ())) for name in names}
    known = {key for version in live_versions(url, removals) for key in _keys_in(version)}
    known.update(source.key for job in load_results(url) for source in job.sources)
    for name, digest in known:
        if name in names:
            erased[token(name)].add(token(digest))
    for name in names:
        if not erased[token(name)]:
            alike = sorted({other for other, _ in known if name.endswith(f"/{other}") or name in other})
            hint = suggest(name, alike[:100] or sorted({other for other, _ in known})[:1000])
            raise UserError(f"{url} has never stored a source called {name}. {hint} Nothing was erased.")
    removals = replace(removals, erased=removals.erased | {name: sorted(own) for name, own in erased.items()})
    keys = {key for key in known if removals.covers(*key)}
    del known

    # A tar may stay only if each of its samples is known to be another video's.
    kept, holders, affected = defaultdict[Shard, set[int]](set), {}, set()
    for version in live_versions(url, removals):
        whole = Contents.of(version)
        rest, holders[version.version] = whole.without(keys), version.manifest.shards
        for shard, entries in rest.in_use().items():
            kept[shard] |= entries
        rejected = [Rejection(**each) for each in version.manifest.rejected]
        if (rest.sources, rest.lots) != (whole.sources, whole.lots) or unnamed(rejected, _names(keys)) != rejected:
            affected.add(version.version)
    stored = sizes_in(url).keys() - removals.files
    for source in (source for job in load_results(url) for source in job.sources if source.key not in keys):
        for shard, entry in source.places:
            if shard.tar.path in stored and shard.entries.path in stored:
                kept[shard].add(entry)
    affected |= {name for name, shards in holders.items() if any(len(kept[each]) < each.samples for each in shards)}
    mixed = {shard: entries for shard, entries in kept.items() if 0 < len(entries) < shard.samples}
    return Erasure(url, names, keys, removals, sorted(affected), mixed)


def near_copies(erasure: Erasure) -> list[str]:
    """The videos that stay, and are near-duplicates of those that go or were cut from the same recording."""
    found: set[str] = set()
    if not erasure.keys:
        return []
    for version in live_versions(erasure.url, erasure.removals):
        if version.version in erasure.versions:
            groups = {each.group for each in version.sources if (each.source, each.digest) in erasure.keys}
            found.update(each.source for each in version.sources if each.group in groups)
    with shelf() as shelve:  # those that were never in one version with them
        sources: list[StoredSource] = []
        for job in load_results(erasure.url):
            job.shelve_marks(shelve)
            sources += job.sources
        for pair in near_duplicates([each.marks for each in sources], parse_marks):
            if any(sources[at].key in erasure.keys for at in pair):
                found.update(sources[at].name for at in pair)
    return sorted(found - _names(erasure.keys))


def erase(planned: Erasure) -> dict[str, str | None]:
    """Gives each replaced version's replacement. Safe to kill at any moment, and to repeat."""
    with leased(planned.url, "Wait for it to end.") as lease, retrying():
        finish_removing(lease)
        erasure = plan_erasure(lease.url, planned.names)
        if not (erasure.keys <= planned.keys and set(erasure.versions) <= set(planned.versions)):
            raise UserError(f"{lease.url} has changed meanwhile, so nothing was erased. Run this again.")
        moves = repack(lease, erasure.kept)
        note_moves(lease, moves)
        versions = (each for each in live_versions(lease.url, erasure.removals) if each.version in erasure.versions)
        replaced = {version.version: _replacement(lease, version, erasure.keys, moves) for version in versions}
        removals = replace(erasure.removals, replaced=erasure.removals.replaced | replaced, unfinished="erase")

        # Whatever nothing else needs goes too: a tar that an interrupted command left may hold anything.
        needed = {file.path for version in live_versions(lease.url, removals) for file in files_of(version)}
        for source in (source for job in load_results(lease.url) for source in job.sources):
            if source.key not in erasure.keys:
                needed.update(file.path for shard, _ in source.places for file in (shard.tar, shard.entries))
        remove(lease, replace(removals, files=sorted({*removals.files, *(sizes_in(lease.url).keys() - needed)})))
        return replaced


def _replacement(lease: Lease, version: Dataset, keys: Collection[Key], moves: Moves) -> str | None:
    contents, names, manifest = Contents.of(version).without(keys), _names(keys), version.manifest
    if not contents.sources:
        return None
    # A group is called after its first member.
    firsts: dict[str, str] = {}
    members = (SourceRecord.from_json(line) for line in version.lines("sources") if line["group"] in names)
    stay = (each for each in members if (each.source, each.digest) not in keys)
    contents = contents.edited([replace(each, group=firsts.setdefault(each.group, each.source)) for each in stay])
    rejected = unnamed((Rejection(**each) for each in manifest.rejected), names)
    notes = [without_names(note, names) for note in manifest.notes]
    manifest = contents.after(moves).store(lease, manifest.recipe, rejected, notes)
    return store_manifest(lease, manifest, as_latest=False).version


def _keys_in(version: Dataset) -> Iterator[Key]:
    yield from ((line["source"], line["digest"]) for line in version.lines("sources"))
    yield from ((name, digest) for name, digest, _ in version.lines("lots") if name)  # 0.2.0 named those that left


def _names(keys: Collection[Key]) -> set[str]:
    return {name for name, _ in keys}
