"""What lets a large dataset take a few more videos without going through all that it has.

After each version, a few numbers are noted for every input and source. If the next ingest finds all those inputs as
they were, it need only look at the new sources and at the old ones that they may repeat. The version is the same as
without. A census is only a shortcut: one that is missing, damaged or of another version means the long way.
"""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from ...storage.files import as_user_error, list_folder, open_url, read_if_there
from ...storage.lease import Lease
from ..dataset import Dataset, files_of, sizes_in
from ..manifest import CENSUS, SPLITS, Rejection, Stored, StoredSource
from ..splits.assignment import SplitDecision, SplitHistory
from ..splits.balance import Settled, Splits
from ..splits.duplicates import MARK, Lookup, marks_bytes
from .inputs import InputFiles
from .receipts import READER, InputResult, read_results
from .shards import store_file, temporary_folder

FEWEST_SOURCES = 5_000  # below which the long way is as quick
MOST_NEW_MARKS = 20_000  # above which it is, too
HEAD, ABSENT = "head.json", len(SPLITS)
RECORDS_AT_ONCE = 1 << 16

# Names, digests and origins are 64-bit hashes. `group` is the key of one of the sources that are linked to each other.
SOURCE = np.dtype(
    [(name, "<u8") for name in ("key", "digest", "origin", "group")]
    + [(name, "<u4") for name in ("receipt", "split", "frames", "longest_run")]
)
CODES = np.dtype([("key", "<u8"), ("codes", MARK["codes"])])


class LongWay(Exception):
    """The census cannot settle this ingest."""


@dataclass(frozen=True)
class Census:
    url: str
    inputs: np.ndarray
    """A hash of the name and stamp of each that is done."""
    sources: np.ndarray
    """Also those that were refused or removed, whose split is `ABSENT`."""
    codes: list[Stored]
    """Files of `CODES`, one for each ingest since the last that went the long way."""
    receipts: list[str]
    remarks: list[InputResult]
    """The results that are more than a stored video, without their sources."""
    refused: list[Rejection]
    """The sources that are in no split."""

    @classmethod
    def empty(cls, url: str) -> Self:
        return cls(url, np.empty(0, "<u8"), np.empty(0, SOURCE), [], [], [], [])

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        try:
            head = json.loads(read_if_there(f"{dataset.url}/{CENSUS}/{HEAD}") or b"")
            if (head["version"], head["reader"]) != (dataset.version, READER):
                raise LongWay
            inputs, sources, *codes = (Stored(*file) for file in head["files"])
            remarks, refused = map(InputResult.from_json, head["remarks"]), (Rejection(*r) for r in head["refused"])
            rest = codes, head["receipts"], list(remarks), list(refused)
        except (ValueError, KeyError, TypeError):
            raise LongWay from None
        sizes = sizes_in(dataset.url)
        if any(sizes.get(file.path) != file.size for file in files_of(dataset)):
            raise LongWay
        arrays = _records(dataset.url, inputs, np.dtype("<u8")), _records(dataset.url, sources, SOURCE)
        return cls(dataset.url, np.concatenate(list(arrays[0])), np.concatenate(list(arrays[1])), *rest)

    def unseen(self, inputs: Sequence[InputFiles]) -> list[InputFiles]:
        """Those that are new, provided that all the old are there as they were."""
        hashes = _hashes(each.name + each.stamp for each in inputs)
        is_seen = self.inputs[np.searchsorted(self.inputs, hashes) % len(self.inputs)] == hashes
        if is_seen.sum() != len(self.inputs):
            raise LongWay
        return [inputs[at] for at in np.flatnonzero(~is_seen).tolist()]

    def around(self, new: Sequence[StoredSource]) -> tuple[list[InputResult], SplitHistory]:
        """The old sources that `new` may repeat, with all that are linked to them; and the history for both."""
        known, codes = self.sources, np.concatenate([np.empty(0, CODES), *_codes(new)])
        if len(codes) > MOST_NEW_MARKS or any(each.codec == "float32" for each in new):
            raise LongWay
        is_near = np.isin(known["digest"], _hashes(each.digest for each in new))
        is_near |= np.isin(known["origin"], _hashes(each.origin for each in new if each.origin))
        if len(codes):
            lookup = Lookup(codes["codes"], among=sum(file.size for file in self.codes) // CODES.itemsize)
            parts = (part for file in self.codes for part in _records(self.url, file, CODES))
            is_near |= np.isin(
                known["key"], np.concatenate([part["key"][lookup.near(part["codes"])] for part in parts])
            )
        is_near = np.isin(known["group"], known["group"][is_near])
        near, others = known[is_near], known[~is_near & (known["split"] != ABSENT)]
        if (near["split"] == ABSENT).any():
            raise LongWay

        splits = {key: (SPLITS[split],) for key, split in near[["key", "split"]].tolist()}
        results, assigned = [], {}
        for name, job in read_results(self.url, [self.receipts[at] for at in np.unique(near["receipt"])]):
            wanted = set(near["key"][near["receipt"] == self.receipts.index(name)].tolist())
            for source in job.sources if job else ():
                if (key := _hash(source.name + source.digest)) in wanted:
                    results.append(InputResult(source.name, "", sources=[source], receipt=name))
                    assigned[source.key] = splits[key]
        if not len(results) == len(assigned) == len(near):
            raise LongWay
        counts: dict[Splits, int] = {
            (name,): _distinct(others["group"][others["split"] == at]) for at, name in enumerate(SPLITS)
        }
        settled = Settled(counts, others["frames"].tolist(), others["longest_run"].tolist())
        return results, SplitHistory(assigned, settled=settled)

    def adding(
        self,
        lease: Lease,
        names: Sequence[str],
        inputs: Sequence[InputFiles],
        results: Sequence[InputResult],
        everyone: Sequence[StoredSource],
        decision: SplitDecision,
    ) -> "Census":
        """With `inputs` done, and the sources of `results` among `everyone` whom the decision is about.

        `names` are those of all the receipts.
        """
        receipts = {name: at for at, name in enumerate(dict.fromkeys([*self.receipts, *names]))}
        receipt_of = {id(source): receipts.get(result.receipt, 0) for result in results for source in result.sources}
        sources = np.zeros(len(everyone), SOURCE)
        sources["key"] = _hashes(each.name + each.digest for each in everyone)
        sources["digest"] = _hashes(each.digest for each in everyone)
        sources["origin"] = _hashes(each.origin for each in everyone)
        sources["group"] = sources["key"][decision.linked_to]
        sources["receipt"] = [receipt_of.get(id(each), 0) for each in everyone]
        sources["frames"] = [each.frames for each in everyone]
        sources["longest_run"] = [each.longest_run for each in everyone]
        sources["split"] = ABSENT
        sources["split"][: len(decision.records)] = [
            SPLITS.index(record.parts[0].split) if record.parts else ABSENT for record in decision.records
        ]
        is_kept, is_new = ~np.isin(self.sources["key"], sources["key"]), ~np.isin(sources["key"], self.sources["key"])
        with temporary_folder() as folder:
            codes = _store(lease, folder, _codes(itertools.compress(everyone, is_new)))
        unfinished = {result.name for result in results if result.passing}
        remarks = [
            InputResult(each.name, each.stamp, rejected=each.rejected, erased=each.erased)
            for each in results
            if (each.rejected or each.erased or not each.sources) and not each.passing
        ]
        return Census(
            self.url,
            np.sort(np.r_[self.inputs, _hashes(e.name + e.stamp for e in inputs if e.name not in unfinished)]),
            np.concatenate([self.sources[is_kept], sources]),
            list(dict.fromkeys([*self.codes, codes])),
            list(receipts),
            self.remarks + remarks,
            self.refused + decision.refused,
        )

    def store(self, lease: Lease, version: str) -> None:
        with temporary_folder() as folder:
            files = [_store(lease, folder, [self.inputs]), _store(lease, folder, [self.sources]), *self.codes]
        head: dict[str, Any] = {"version": version, "reader": READER, "files": files, "receipts": self.receipts}
        head |= {"remarks": [each.to_json() for each in self.remarks], "refused": self.refused}
        lease.write(f"{self.url}/{CENSUS}/{HEAD}", json.dumps(head).encode())
        for name in list_folder(f"{self.url}/{CENSUS}").keys() - {HEAD, *(Path(file.path).name for file in files)}:
            lease.remove(f"{self.url}/{CENSUS}/{name}")


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), "<u8")


def _distinct(values: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)))) + bool(len(values))


def _codes(sources: Iterable[StoredSource]) -> Iterator[np.ndarray]:
    sources = iter(sources)
    while some := list(itertools.islice(sources, 1000)):
        marks = [marks_bytes(each.marks) for each in some]
        codes = np.empty(len(every := np.frombuffer(b"".join(marks), MARK)), CODES)
        codes["key"] = _hashes(each.name + each.digest for each in some).repeat(
            [len(m) // MARK.itemsize for m in marks]
        )
        codes["codes"] = every["codes"]
        yield codes


def _store(lease: Lease, folder: Path, parts: Iterable[np.ndarray]) -> Stored:
    with as_user_error(folder), (folder / "records").open("wb") as file:
        file.writelines(part.tobytes() for part in parts)
    return store_file(lease, CENSUS, ".records", folder / "records")


def _records(url: str, file: Stored, kind: np.dtype) -> Iterator[np.ndarray]:
    """In parts. Whether they were right is known only at the end."""
    digest, (fs, path) = hashlib.sha256(), open_url(f"{url}/{file.path}")
    yield np.empty(0, kind)
    with as_user_error(f"{url}/{file.path}"), contextlib.suppress(FileNotFoundError), fs.open(path) as opened:
        while data := opened.read(RECORDS_AT_ONCE * kind.itemsize):
            digest.update(data)
            yield np.frombuffer(data, kind, len(data) // kind.itemsize)
    if digest.hexdigest() != file.sha256:
        raise LongWay
