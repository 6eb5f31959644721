"""The runs and sweeps in a storage: how far each has come, and whether it is alive. Looking changes nothing."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..config import storage_root
from ..errors import UserError
from ..models.spec import Objective
from ..storage.files import PARTIAL, absolute_url, is_local, list_folder
from ..storage.lease import holder
from ..training.checkpoints import NAME, Checkpoints, best_step, scores_of
from .record import Damaged, RunRecord, is_deleted, read_record

Kind = Literal["run", "sweep"]
State = Literal["running", "stopped", "failed", "finished"]
KINDS: tuple[Kind, ...] = ("run", "sweep")
FILES, FOLDERS = ("base.json", "origin.json", "best.yaml"), ("base", "trials", "ray")
THREADS = 32
"""A lease that is held on another machine takes seconds to watch."""


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Kind
    folder: str
    state: State
    cause: str | None = None
    """Why it failed."""
    step: int = 0
    """That of the newest checkpoint. For a sweep, that of its furthest trial."""
    steps: int = 0
    trials: int | None = None
    """How many of a sweep's have ended."""
    metric: str | None = None
    score: float | None = None
    """The latest validation. For a sweep, the best among the trials that ran to the end."""
    best_score: float | None = None
    best_step: int | None = None
    """That of `run:NAME@best`."""
    bytes: int = 0
    family: str | None = None
    dataset: str | None = None
    """Its URL when it was last trained on. None, like the version, where the record is damaged or gone."""
    dataset_version: str | None = None
    run_id: str | None = None
    holder: str = "none"
    """Of its lease, as `storage.lease.holder` tells."""


def list_runs(storage: str | None = None) -> list[Entry]:
    """Runs, then sweeps, by name. Storage that cannot be read raises. Needs no PyTorch, MLflow or Ray."""
    root = absolute_url(storage or storage_root())
    places = [(kind, f"{root}/{kind}s/{name}") for kind in KINDS for name in sorted(list_folder(f"{root}/{kind}s"))]
    with ThreadPoolExecutor(THREADS) as pool:
        return list(filter(None, pool.map(lambda place: entry_of(*place), places)))


def names_in(*places: str) -> list[str]:
    """Of the runs or sweeps in folders such as STORAGE/runs, for a suggestion."""
    return [name for place in places for name in list_folder(place) if own_files(f"{place}/{name}")]


def own_files(folder: str) -> dict[str, int]:
    """What Frameloom has written there, with sizes, apart from the record and the lease."""
    found: dict[str, int] = {}
    for name, size in list_folder(folder).items():
        if name in FOLDERS:
            found |= _every_file(f"{folder}/{name}")
        elif name in FILES or NAME.fullmatch(name) or name.endswith(PARTIAL):
            found[f"{folder}/{name}"] = size
    return found


def holds_checkpoints(urls: Iterable[str]) -> bool:
    return any(NAME.fullmatch(url.rpartition("/")[2]) for url in urls)


def _every_file(folder: str) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, size in list_folder(folder).items():
        if inside := _every_file(f"{folder}/{name}"):
            found |= inside
        elif size or NAME.fullmatch(name):  # some S3 servers go on listing a folder that is empty
            found[f"{folder}/{name}"] = size
    return found


def entry_of(kind: Kind, folder: str) -> Entry | None:
    """None for a folder that is not Frameloom's, or whose command has yet to begin."""
    held = holder(folder)  # before the record, in which a command notes its end before it lets go
    files = own_files(folder)
    entry = Entry(folder.rpartition("/")[2], kind, folder, "failed", bytes=sum(files.values()), holder=held)
    try:
        record = read_record(folder)
    except Damaged:
        return replace(entry, cause="Its record is damaged.") if holds_checkpoints(files) else None
    if record is None:
        is_left = holds_checkpoints(files) or (is_deleted(folder) and (bool(files) or is_local(folder)))
        return replace(entry, cause="It has no record. `frameloom runs delete` removes the rest.") if is_left else None

    facts, is_over = _of_run(folder, record) if kind == "run" else _of_sweep(record)
    noted = record.progress.get("state", "stopped")
    if "holder" not in record.progress and is_over and held == "none":  # 0.2.0 noted no end
        noted = "finished"
    return replace(
        entry,
        state="running" if held == "alive" else noted,
        cause=None if held == "alive" else record.progress.get("cause"),
        steps=record.settings["steps"],
        family=record.settings["family"],
        dataset=record.dataset_url,
        dataset_version=record.settings["dataset"],
        run_id=record.run_id,
        **facts,
    )


def _of_run(folder: str, record: RunRecord) -> tuple[dict[str, Any], bool]:
    checkpoints = Checkpoints(folder)
    kept, events = checkpoints.steps(), checkpoints.events()
    facts: dict[str, Any] = {"step": max(kept, default=0)}
    if objective := _objective(record):
        scores, best = scores_of(events, objective), best_step(events, objective, kept)
        facts |= {"metric": objective.metric, "score": scores.get(max(scores, default=0))}
        facts |= {"best_step": best, "best_score": scores.get(best or 0)}
    return facts, facts["step"] == record.settings["steps"]


def _of_sweep(record: RunRecord) -> tuple[dict[str, Any], bool]:
    from .search import Trial, best_of

    trials = [Trial(**stored) for stored in record.progress.get("trials", [])]
    facts: dict[str, Any] = {"step": max((trial.step for trial in trials), default=0)}
    facts["trials"] = sum(trial.ended for trial in trials)
    if objective := _objective(record):
        best = best_of(trials, higher_is_better=objective.higher_is_better)
        facts |= {"metric": objective.metric, "score": best and best.score}
    return facts, 0 < facts["trials"] == len(trials)


def _objective(record: RunRecord) -> Objective | None:
    with contextlib.suppress(UserError):  # the family is a plug-in that is not installed here
        return record.config().objective()
    return None
