"""`frameloom.batch`"""

import contextlib
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UserError, suggest
from .call import Place, prepare_torch
from .process import in_own_process

if TYPE_CHECKING:
    from ..inference.batch.videos import Video
    from ..inference.batch.worker import Job, Outcome
    from ..models.spec import TrainConfig
    from ..models.task import Task
    from ..tracking.runs import Run

log = logging.getLogger(__name__)
FEW_VIDEOS, FEW_CORES = 4, 4


@dataclass
class BatchResult:
    model: str
    """With its version or step."""
    output: str
    run_id: str = ""
    """In MLflow."""
    done: int = 0
    skipped: int = 0
    """Videos whose outputs were there already."""
    failed: list[dict[str, str]] = field(default_factory=list)
    """Each with its `source`, a path within SOURCE, and the `reason`."""


@in_own_process
def batch(command: str, *inputs: Place, output: Place, workers: int | None = None, **options: Any) -> BatchResult:
    """Apply a model to every video of a folder or bucket. Run it again to do what is missing or changed.

    Args:
        command: A model's command, such as interpolate.
        *inputs: What that command takes, with SOURCE, a folder or bucket, in place of its last input.
        output: A folder or bucket. The outputs have their videos' paths there, with the ending .mp4.
        workers: Videos to work on at once. By default, one for each GPU or, with none, for each core.
        **options: The command's flags.
    """
    from ..datasets.ingest.inputs import list_source
    from ..inference.batch.destination import Destination, survey, without_outputs
    from ..inference.batch.videos import find_videos, longest_first
    from ..inference.batch.worker import Job
    from ..inference.options import Encoding, chosen
    from ..models.folder import read_config
    from ..runs.loading import locate
    from ..storage.lease import leased
    from ..storage.retry import retrying

    kind = task_of(command)
    if workers is not None and workers < 1:
        raise UserError("--workers must be at least 1.")
    model, urls, varied, source = _arguments(kind, [os.fspath(one) for one in inputs], options)
    _, encoding = chosen(kind, {name: options.pop(name) for name in Encoding.model_fields if name in options})
    task, (source, url) = kind.parse(options), _places(source, os.fspath(output))
    uri, folder = locate(model)
    if (config := read_config(folder)).task.command != command:
        raise UserError(f"{model} is a {config.family} model. Use it with `frameloom batch {config.task.command}`.")
    weights, (paths, files) = _model_files(folder), _shared_inputs(task, config, urls, varied)

    listing, in_source = without_outputs(list_source(source), url)
    videos = find_videos(listing, next(one.kind for one in task.inputs_for(config) if one.name == varied))
    if not videos:
        raise UserError(f"{source} holds no videos outside DEST." if in_source else f"{source} holds no videos.")
    with leased(url, "Wait for it, or choose another DEST.") as lease:
        job = Job(task, encoding, weights, varied, paths, files, dest := Destination(lease, listing.root))
        states, result = survey(dest, videos, settings := job.settings(), in_source), BatchResult(uri, url)
        result.skipped = sum(state == "current" for state in states.values())
        result.failed = [{"source": name, "reason": reason} for name, reason in listing.closed.items()]
        for video in (video for video, state in states.items() if state == "edited"):
            reason = f"{dest.conflict(video, 'edited')}; delete it to have it made again"
            result.failed.append({"source": video.name, "reason": reason})
        to_do = longest_first([video for video, state in states.items() if state in ("missing", "outdated")])
        log.info("%s with %s: %d to do, %d done before.", command, uri, len(to_do), result.skipped)
        with _recorded(job, result, settings, source) as run, retrying():
            _work(job, to_do, workers, result, run)
    return result


def task_of(command: str) -> type["Task"]:
    from ..models.catalog import tasks

    if command not in (known := tasks()):
        raise UserError(f"No model has the command {command}. {suggest(command, known)}")
    if clashes := known[command].model_fields.keys() & {"command", "workers"}:
        raise UserError(f"The option {clashes.pop()} of {command} has a name that `frameloom batch` needs. Rename it.")
    return known[command]


def usage_of(kind: type["Task"]) -> str:
    *others, last = (one for one in kind.inputs if not one.flag)
    words = [f"{one.name.upper()}{'...' * one.many}" for one in others] + [f"[{last.name.upper()}...]"] * last.many
    return " ".join(["[MODEL]" if kind.default_model else "MODEL", *words, "SOURCE"])


def _arguments(
    kind: type["Task"], words: list[str], options: dict[str, Any]
) -> tuple[str, dict[str, list[str]], str, str]:
    """The model, the inputs that all videos share, the input that a video stands for, and SOURCE.

    It takes the model, and the inputs that are flags, out of `options`.
    """
    *others, last = places = [one for one in kind.inputs if not one.flag]
    if model := options.pop("model", None) or (kind.default_model if len(words) == len(places) else None):
        words = [model, *words]
    surplus = len(words) - 1 - len(places)
    if surplus < 0 or (surplus and not any(one.many for one in places)):
        raise UserError(f"Give {usage_of(kind)}. See `frameloom batch {kind.command} --help`.")
    model, *rest, source = words
    urls = {}
    for one in others:
        count, surplus = (1 + surplus, 0) if one.many else (1, surplus)
        urls[one.name], rest = rest[:count], rest[count:]
    urls[last.name] = rest
    for one in kind.inputs:
        if one.flag and (given := options.pop(one.name, None)):
            urls[one.name] = [*map(os.fspath, given if isinstance(given, list | tuple) else [given])]
    return os.fspath(model), urls, last.name, source


def _places(source: str, output: str) -> tuple[str, str]:
    from ..media.outputs import ENDINGS, check_writable, holds, real_url
    from ..storage.files import absolute_url, is_local

    source, url = absolute_url(source), absolute_url(output)
    check_writable(output)
    if output.lower().endswith(ENDINGS) or (is_local(url) and os.path.isfile(url)):
        raise UserError(f"DEST is a folder or bucket, and {output} names a file.")
    if holds(real_url(url), real_url(source)):
        raise UserError(f"Outputs in {url} would overwrite SOURCE, {source}. Choose a DEST that does not hold it.")
    return source, url


def _model_files(folder: Path) -> dict[str, bytes]:
    from ..models.folder import CONFIG, WEIGHTS, not_whole

    try:
        return {name: (folder / name).read_bytes() for name in (CONFIG, WEIGHTS)}
    except OSError as error:
        raise not_whole(folder, error) from error


def _shared_inputs(
    task: "Task", config: "TrainConfig", urls: Mapping[str, list[str]], varied: str
) -> tuple[dict[str, list[str]], dict[str, bytes]]:
    """Their relative paths by input, and their files by path."""
    from ..inference.files import check_inputs, fetched

    paths: dict[str, list[str]] = {}
    files: dict[str, bytes] = {}
    with fetched(urls) as copies:
        check_inputs(task, config, copies, varied)
        for name, own in copies.items():
            for number, copy in enumerate(map(Path, own), 1):
                paths.setdefault(name, []).append(path := f"{name}-{number}{copy.suffix * copy.is_file()}")
                frames = {f"{path}/{one.name}": one for one in sorted(copy.glob("[!.]*")) if one.is_file()}
                files |= {inner: file.read_bytes() for inner, file in (frames or {path: copy}).items()}
    return paths, files


@contextlib.contextmanager
def _recorded(job: "Job", result: BatchResult, settings: Mapping[str, Any], source: str) -> Iterator["Run"]:
    """Each command is a run in MLflow. It also closes that of a command that was killed."""
    from ..tracking.connection import connect
    from ..tracking.runs import Run, left_running
    from ..training.timeline import Event

    began, client, dest = time.monotonic(), connect(), job.dest
    for killed in left_running(earlier) if (earlier := dest.record().get("run_id")) else ():
        Run(client, killed, dest.lease).end("KILLED")
    run, places = Run(client, None, dest.lease), {"model": result.model, "source": source, "output": result.output}
    with run.ended_by_errors():
        run.begin(f"batch {job.task.command}", {**places, **settings}, {"kind": "batch", "model": result.model})
        result.run_id = run.id
        dest.keep_record({"model": result.model, "settings": settings, "run_id": run.id})
        yield run
        counts = {"done": result.done, "skipped": result.skipped, "failed": len(result.failed)}
        run.add(Event(0, counts | {"seconds": time.monotonic() - began}))
        if result.failed:
            run.attach("failed.json", json.dumps(result.failed, indent=1))
        run.end("FAILED" if result.failed and not result.done + result.skipped else "FINISHED")


def _work(job: "Job", videos: Sequence["Video"], workers: int | None, result: BatchResult, run: "Run") -> None:
    from ..media.names import in_order
    from ..progress import Progress
    from ..training.timeline import Event

    if not videos:
        return
    with _outcomes(job, videos, workers) as outcomes, Progress("videos", len(videos)) as progress:
        progress.update(0)
        for count, outcome in enumerate(outcomes, 1):
            result.done += outcome.state == "done"
            if outcome.state == "failed":
                result.failed.append({"source": outcome.source, "reason": outcome.reason})
            for warning in filter(None, [*outcome.warnings, outcome.reason]):
                log.warning("%s: %s", outcome.source, warning)
            progress.update(count, f"{len(result.failed)} failed" * bool(result.failed))
            run.note({"progress": f"{count}/{len(videos)}"})
            run.add(Event(0))
    result.failed.sort(key=lambda failure: in_order(failure["source"]))


@contextlib.contextmanager
def _outcomes(job: "Job", videos: Sequence["Video"], workers: int | None) -> Iterator[Iterator["Outcome"]]:
    from ..inference.batch.worker import Worker
    from ..storage.files import is_local

    if _needs_ray(len(videos), workers):
        from ..cluster.batch import on_cluster
        from ..cluster.runtime import connect

        # Or Ray's core prints an error about the way that Ray Data itself starts every actor, which does no harm.
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
        with connect() as cluster:
            if not (cluster.multi_node and (is_local(job.dest.source) or is_local(job.dest.lease.url))):
                with contextlib.closing(on_cluster(cluster, job, videos, workers)) as outcomes:
                    yield outcomes
                return
        log.warning("Other nodes cannot see this machine's folders, so it works alone. Use a bucket for both.")
    from ..models.tensors import best_device

    prepare_torch()
    yield map(Worker(job, best_device()), videos)


def _needs_ray(videos: int, workers: int | None) -> bool:
    """Ray takes as long to start as a few single commands do, and one video can keep a few cores busy."""
    from ..config import usable_cores

    is_small = workers is None and videos <= FEW_VIDEOS and usable_cores() <= FEW_CORES
    return bool(os.environ.get("RAY_ADDRESS")) or not (is_small or 1 in (videos, workers))
