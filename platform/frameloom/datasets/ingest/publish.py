"""From finished shards to a version of a dataset: duplicates, splits, the index and, last, the manifest."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...errors import UserError
from ...storage.lease import Lease
from ..dataset import Dataset
from ..manifest import LATEST, MANIFESTS, Manifest, Rejection, StoredSource, version_of
from ..removals import read_removals
from ..splits.assignment import SplitDecision, SplitHistory, decide_splits
from ..splits.balance import Shares
from .contents import Contents
from .receipts import note_moves
from .repack import repack


def publish(
    lease: Lease,
    encoded: Iterable[StoredSource],
    *,
    recipe: Mapping[str, Any],
    rules: Mapping[str, Shares] | None = None,
    history: SplitHistory | None = None,
    rejected: Sequence[Rejection] = (),
    notes: Sequence[str] = (),
) -> Dataset:
    encoded = sorted(encoded, key=lambda each: each.key)
    decision = decide_splits(encoded, rules, history or SplitHistory())
    contents = contents_of(encoded, decision)
    return publish_contents(lease, contents, recipe, [*rejected, *decision.refused], [*notes, *decision.notes])


def contents_of(encoded: Sequence[StoredSource], decision: SplitDecision, old: Contents | None = None) -> Contents:
    """`encoded` is in order, and takes the place of the same sources in `old`."""
    kept = [each for each, record in zip(encoded, decision.records, strict=True) if record.parts]
    if not (kept or old):
        raise UserError(f"No usable video is left: {decision.refused[0].source} is {decision.refused[0].reason}.")
    contents = Contents.new(kept, [record for record in decision.records if record.parts], decision.assigned)
    return old.without(decision.assigned).adding(contents) if old else contents


def publish_contents(
    lease: Lease, contents: Contents, recipe: Mapping[str, Any], rejected: Iterable[Rejection], notes: Iterable[str]
) -> Dataset:
    """The version's tars hold its own samples and no others, so that any reader of tars finds just those."""
    moves = repack(lease, contents.in_use())
    note_moves(lease, moves)
    return store_manifest(lease, contents.after(moves).store(lease, recipe, rejected, notes))


def store_manifest(lease: Lease, manifest: Manifest, *, as_latest: bool = True) -> Dataset:
    data, removed = manifest.to_bytes(), read_removals(lease.url).versions
    while (version := version_of(data)) in removed:  # the same version again, under another name
        data += b"\n"
    lease.write(f"{lease.url}/{MANIFESTS}/{version}.json", data)
    if as_latest:
        make_latest(lease, version)
    return Dataset(lease.url, version, manifest)


def make_latest(lease: Lease, version: str) -> None:
    lease.write(f"{lease.url}/{LATEST}", f"{version}\n".encode())
