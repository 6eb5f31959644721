"""Moving the alias `champion`, only to a version that loads and is no worse on clips that are new to it."""

import json
import logging
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

import numpy as np

from ..datasets.dataset import Dataset
from ..errors import RunError, UserError
from ..evaluation.lineage import overlap, read_seen, some_names
from ..evaluation.score import MODEL, HeldOut, score_protocol
from ..models.contract import VideoModel
from ..models.tensors import best_device
from ..models.weights import read_model
from . import registry
from .connection import connect, mlflow_errors, tracking_uri

log = logging.getLogger(__name__)
CHAMPION = "champion"
LOAD_SECONDS = 600
LOAD_CHECK = """
import sys, mlflow.pyfunc, numpy
model = mlflow.pyfunc.load_model(sys.argv[1])
for name, values in model.predict(model.input_example).items():
    if not values.size or not numpy.isfinite(values).all():
        sys.exit(f"its {name} is empty or not finite")
"""


@dataclass(frozen=True)
class Verdict:
    model: str
    champion: str | None
    """Before this command."""
    dataset: str
    metric: str
    clips: int
    sources: int
    """Of those clips. Duplicates count as one."""
    score: float
    champion_score: float | None
    margin: float | None
    """How much better the model is than the champion; below 0, how much worse."""
    interval: float | None
    """Half the 95% interval of that paired difference. One source has none."""
    overlap: int
    """How many of the clips' sources the model trained on."""
    champion_overlap: int
    promoted: bool
    forced: bool


def promote(uri: str, dataset: Dataset, *, force: bool = False) -> Verdict:
    version = registry.resolve(uri)
    champion = registry.with_alias(version.name, CHAMPION)
    versions = {registry.uri_of(one): registry.fetch(one) for one in filter(None, (version, champion))}
    uri, champion_uri = registry.uri_of(version), registry.uri_of(champion) if champion else None
    _load_afresh(uri)
    models = {name: read_model(folder, best_device()) for name, folder in versions.items()}
    if mismatch := _why_not_comparable(models[uri], models[champion_uri or uri]):
        if not force:
            raise UserError(
                f"{uri} cannot be compared with the champion {champion_uri}: {mismatch}. --force overrides."
            )
        models = {uri: models[uri]}
    # The champion's clips, so that a candidate cannot win by asking for easier ones.
    judge = models.get(champion_uri or uri, models[uri]).config
    held_out, objective = HeldOut(dataset, judge.validation(), "val"), judge.objective()
    if held_out.left_out:
        log.warning("%s", held_out.left_out)
    judged = {source.source for source in held_out.sources}
    seen = {name: sorted(judged.intersection(overlap(read_seen(versions[name]), dataset, "val"))) for name in models}
    if seen[uri] and not force:
        raise UserError(
            f"{uri} is not promoted: it trained on {len(seen[uri])} of the {len(judged)} sources that it would be "
            f"judged on ({some_names(seen[uri])}). Give --data whose val split is new to it. --force overrides."
        )
    scores = {
        name: score_protocol(one, held_out).scores[MODEL].metrics[objective.metric] for name, one in models.items()
    }
    for name, values in scores.items():
        if not np.isfinite(values).all():
            raise RunError(f"The {objective.metric} of {name} is not finite.")
    theirs = scores.get(champion_uri or "")
    gains = None if theirs is None else (scores[uri] - theirs) * (1 if objective.higher_is_better else -1)
    # A champion that trained on these clips is only flattered, so to match it all the same is enough.
    deserved = not mismatch and not seen[uri] and (gains is None or bool(gains.mean() >= 0))
    verdict = Verdict(
        uri,
        champion_uri,
        dataset.pinned,
        objective.metric,
        len(held_out),
        held_out.distinct_sources,
        float(scores[uri].mean()),
        None if theirs is None else float(theirs.mean()),
        None if gains is None else float(gains.mean()),
        None if gains is None else held_out.half_width(gains),
        len(seen[uri]),
        len(seen.get(champion_uri or "", [])),
        promoted=deserved or force,
        forced=force and not deserved,
    )
    if verdict.promoted and champion_uri != uri:
        _move_alias(version.name, version.version, verdict)
    return verdict


def _why_not_comparable(model: VideoModel, champion: VideoModel) -> str | None:
    if model.config.family != champion.config.family:
        return f"they are {model.config.family} and {champion.config.family} models"
    own, other = (one.config.protocols()[0].clips for one in (model, champion))
    if (own.kind, own.size) != (other.kind, other.size):
        return "they work on frames of different sizes"
    if model.scored_against() != champion.scored_against():
        return f"it is scored against {model.scored_against()}, and the champion against {champion.scored_against()}"
    return None


def _load_afresh(uri: str) -> None:
    """As a consumer would: by MLflow, from its own code, with no pickle and no model hub."""
    strict = {
        "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
        "HF_HUB_OFFLINE": "1",
        "MLFLOW_TRACKING_URI": tracking_uri(),
    }
    command = [sys.executable, "-P", "-c", LOAD_CHECK, uri]
    try:
        done = subprocess.run(command, env=os.environ | strict, capture_output=True, text=True, timeout=LOAD_SECONDS)
    except subprocess.TimeoutExpired:
        raise RunError(
            f"{uri} did not load within {LOAD_SECONDS} s in a fresh process, so it is not promoted."
        ) from None
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["it crashed"])[-1][:300]
        raise RunError(f"{uri} does not load and predict in a fresh process, so it is not promoted: {cause}")


def _move_alias(name: str, number: str, verdict: Verdict) -> None:
    now = registry.with_alias(name, CHAMPION)
    if (now and registry.uri_of(now)) != verdict.champion:
        raise RunError(f"The champion of {name} changed meanwhile. Run the command again.")
    client, moment = connect(), f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    with mlflow_errors():
        # The record comes first, so that no alias moves without one.
        client.set_model_version_tag(name, number, f"promotion.{moment}", json.dumps(asdict(verdict)))
        if verdict.forced:
            client.set_model_version_tag(name, number, "promotion.forced", moment)
        client.set_registered_model_alias(name, CHAMPION, number)
