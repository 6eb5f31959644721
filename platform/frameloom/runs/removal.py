"""Clearing up: ending in MLflow what was killed, and deleting a run's or a sweep's folder. Both take its lease."""

import contextlib
import json
import logging
import os
from collections.abc import Iterable

from ..errors import UserError, suggest
from ..storage.files import is_local
from ..storage.lease import Lease, leased
from .listing import KINDS, Entry, Kind, entry_of, names_in, own_files
from .record import DELETED, RECORD, folder_of

log = logging.getLogger(__name__)


def end_killed(entries: Iterable[Entry]) -> None:
    """MLflow shows a run as running until it is told otherwise. One that is only silent may wake, and is left alone."""
    for entry in entries:
        if entry.run_id and (entry.holder == "dead" or (entry.holder == "none" and entry.state != "finished")):
            try:
                if _left_running(entry) or entry.holder == "dead":  # taking the lease spares the next look its wait
                    with leased(entry.folder, "") as lease:
                        _end_in_mlflow(entry, lease)
            except UserError as error:
                log.warning("MLflow may still show %s as running. %s", entry.name, error)


def delete(name: str, kind: Kind | None = None, storage: str | None = None) -> Entry:
    """Gives what was there. Only files that Frameloom wrote go, and the registry keeps its own copy of a model."""
    folders = {one: folder_of(f"{one}s", name, storage) for one in ([kind] if kind else KINDS)}
    found = [entry for one, folder in folders.items() if (entry := entry_of(one, folder))]
    if not found:
        places = [folder.rpartition("/")[0] for folder in folders.values()]
        hint = f" {suggest(name, others)}" if (others := {*names_in(*places)} - {name}) else ""
        raise UserError(f"There is no {kind or 'run or sweep'} {name} in {places[0].rpartition('/')[0]}.{hint}")
    if len(found) > 1:
        raise UserError(f"{name} names both a run and a sweep. Add --kind run or --kind sweep.")
    [entry] = found
    if entry.state == "running":
        raise UserError(f"{name} is running. Stop it first, with Ctrl-C or `ray job stop`.")
    with leased(entry.folder, "Stop it first.") as lease:
        if not lease.remove(lease.scratch()):  # a run that could not be removed must stay whole
            raise UserError(f"{name} is not deleted, since these credentials may not delete under {entry.folder}.")
        try:
            _end_in_mlflow(entry, lease)
        except UserError as error:
            log.warning("MLflow may still show %s as running. %s", name, error)
        # From this write on, nothing resumes from the folder, however few of its files are left.
        lease.write(record := f"{entry.folder}/{RECORD}", json.dumps(DELETED).encode())
        if is_local(record):
            for url in [*own_files(entry.folder), record]:
                lease.withdraw(url)
        else:  # the mark stays: a request to remove it could arrive late, after a new run's record
            for url in own_files(entry.folder):
                lease.remove(url)
    if is_local(entry.folder):
        for folder, _, _ in os.walk(entry.folder, topdown=False):
            with contextlib.suppress(OSError):  # it is not empty
                os.rmdir(folder)
    return entry


def _left_running(entry: Entry) -> list[str]:
    if not entry.run_id or (entry.state == "finished" and entry.holder == "none"):
        return []
    from ..tracking.runs import left_running

    return left_running(entry.run_id)


def _end_in_mlflow(entry: Entry, lease: Lease) -> None:
    for run_id in _left_running(entry):
        from ..tracking.connection import connect
        from ..tracking.runs import Run

        run = Run(connect(), run_id, lease, wait_seconds=0)
        if run_id != entry.run_id:
            run.tag({"status": "stopped"})
        run.end("FAILED" if entry.state == "failed" else "KILLED")
