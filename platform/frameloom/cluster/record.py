"""What a name stands for in storage, so that the same command resumes and a different one is refused."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from ..config import storage_root
from ..datasets.dataset import Dataset, open_dataset
from ..errors import UserError
from ..lease import leased
from ..patience import patient
from ..storage import absolute_url, explained, open_url, write_whole
from .watch import watching

log = logging.getLogger(__name__)
FORMAT = 1


@dataclass(frozen=True)
class Record:
    settings: dict[str, Any]
    """By dotted name: all that must stay the same, the dataset's version among it."""
    dataset_url: str
    run_id: str | None = None
    progress: dict[str, Any] = field(default_factory=dict)


def folder_of(kind: str, name: str, storage: str | None) -> str:
    """`kind` is `runs` or `sweeps`."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise UserError(f"The name {name!r} must be up to 100 letters, digits, dots, hyphens and underscores.")
    return f"{absolute_url(storage or storage_root())}/{kind}/{name}"


@contextlib.contextmanager
def working_on(folder: str, dataset: Dataset) -> Iterator[None]:
    """Claims the folder, and from then on waits for storage that is away."""
    with leased(folder, "Wait for it, or use another --name."), patient(), watching(dataset.url, folder):
        yield


def read_record(folder: str) -> Record | None:
    fs, path = open_url(f"{folder}/record.json")
    with explained(folder):
        try:
            stored = json.loads(fs.cat_file(path))
        except FileNotFoundError:
            return None
        except json.JSONDecodeError:
            raise UserError(f"{folder}/record.json is damaged. Use another --name to start again.") from None
    if (found := stored.pop("format")) > FORMAT:
        raise UserError(f"{folder} has run format {found}; this Frameloom reads up to {FORMAT}.")
    return Record(**stored)


def write_record(folder: str, record: Record) -> None:
    fs, path = open_url(f"{folder}/record.json")
    with explained(folder):
        write_whole(fs, path, json.dumps({"format": FORMAT, **asdict(record)}, indent=1).encode())


def version_in_use(asked: Dataset, data: str, record: Record) -> Dataset:
    """A run stays on the version that it began with, unless `data` names another one outright."""
    began_with = record.settings["dataset"]
    if asked.version != began_with and asked.url == record.dataset_url == absolute_url(data):
        with contextlib.suppress(UserError):  # a dataset made anew has lost it, and is then refused as different
            earlier = open_dataset(f"{asked.url}@{began_with}")
            log.info("Staying on dataset version %s. Use another --name to train on the latest.", began_with)
            return earlier
    return asked
