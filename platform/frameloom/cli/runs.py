"""`frameloom runs` and `frameloom runs delete`"""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal

from tyro.conf import Positional

from .common import Json, emit, parse, table

if TYPE_CHECKING:
    from ..runs.listing import Entry


@dataclass(frozen=True, kw_only=True)
class ListArguments:
    """List runs and sweeps, with their state, step, score and disk use. `frameloom runs delete NAME` removes one."""

    storage: str | None = None
    """Where the checkpoints are. By default FRAMELOOM_STORAGE, or else FRAMELOOM_HOME."""
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class DeleteArguments(ListArguments):
    """Delete the checkpoints of a run or a sweep, and free its name. Registered models and MLflow's metrics stay."""

    name: Positional[str]
    kind: Literal["run", "sweep"] | None = None
    """For a name that is both."""


def main(argv: list[str]) -> None:
    if argv[:1] == ["delete"]:
        _delete(parse(DeleteArguments, argv[1:], "runs delete"))
    else:
        _list(parse(ListArguments, argv, "runs"))


def _list(arguments: ListArguments) -> None:
    from ..runs.listing import list_runs
    from ..runs.removal import end_killed

    end_killed(entries := list_runs(arguments.storage))
    lines = table(["name", "kind", "state", "step", "score", "best", "disk"], map(_row, entries))
    causes = [f"{entry.name}: {entry.cause}" for entry in entries if entry.cause]
    text = lines + ["", *causes] * bool(causes) if entries else "There is no run here. --storage looks elsewhere."
    rows = [{key: value for key, value in asdict(entry).items() if key != "holder"} for entry in entries]
    emit({"runs": rows}, text, as_json=arguments.json)


def _row(entry: "Entry") -> list[str]:
    return [
        entry.name,
        entry.kind if entry.trials is None else f"sweep ({entry.trials} ended)",
        entry.state,
        f"{entry.step}/{entry.steps}" if entry.steps else "",
        "" if entry.score is None else f"{entry.metric} {entry.score:.4g}",
        "" if entry.best_score is None else f"{entry.best_score:.4g} at {entry.best_step}",
        _megabytes(entry.bytes),
    ]


def _delete(arguments: DeleteArguments) -> None:
    from ..runs.removal import delete

    entry = delete(arguments.name, arguments.kind, arguments.storage)
    text = f"Deleted the {entry.kind} {entry.name}, which frees {_megabytes(entry.bytes)}. Registered models stay."
    emit({"deleted": entry.name, "kind": entry.kind, "bytes": entry.bytes}, text, as_json=arguments.json)


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
