"""Moving the alias `champion`, only to a version that loads and is no worse."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from ..datasets.dataset import Dataset
from ..errors import RunError, UserError
from ..evaluation.evaluate import evaluate
from ..evaluation.trial import HeldOut
from ..metrics.intervals import half_width
from ..models.folder import read_config
from ..models.spec import TrainConfig
from . import registry
from .loading import load_folder
from .store import connect, explained, tracking_uri

CHAMPION = "champion"
LOAD_SECONDS = 600


@dataclass(frozen=True)
class Verdict:
    model: str
    champion: str | None
    """Before this command."""
    dataset: str
    metric: str
    clips: int
    score: float
    champion_score: float | None
    margin: float | None
    """How much better the model is than the champion; below 0, how much worse."""
    interval: float | None
    """Half the 95% interval of that paired difference."""
    promoted: bool
    forced: bool


def promote(uri: str, dataset: Dataset, *, force: bool = False) -> Verdict:
    version = registry.resolve(uri)
    champion = registry.with_alias(version.name, CHAMPION)
    versions = {registry.uri_of(one): registry.fetch(one) for one in filter(None, (version, champion))}
    uri, champion_uri = registry.uri_of(version), registry.uri_of(champion) if champion else None
    config, judge = read_config(versions[uri]), read_config(versions[champion_uri or uri])
    if mismatch := _why_not_comparable(config, judge):
        if not force:
            raise UserError(
                f"{uri} cannot be compared with the champion {champion_uri}: {mismatch}. --force overrides."
            )
        versions, judge = {uri: versions[uri]}, config
    # The champion's clips, so that a candidate cannot win by asking for easier ones.
    held_out, objective = HeldOut(dataset, judge.validation(), "val"), judge.objective()
    _load_afresh(uri)
    scores = {
        name: evaluate(name, folder, load_folder(folder), [held_out])
        .trials[0]
        .scores["model"]
        .metrics[objective.metric]
        for name, folder in versions.items()
    }
    theirs = scores.get(champion_uri or "")
    gains = None if theirs is None else (scores[uri] - theirs) * (1 if objective.higher_is_better else -1)
    deserved = not mismatch and (gains is None or bool(gains.mean() >= 0))
    verdict = Verdict(
        uri,
        champion_uri,
        dataset.pinned,
        objective.metric,
        len(held_out),
        float(scores[uri].mean()),
        None if theirs is None else float(theirs.mean()),
        None if gains is None else float(gains.mean()),
        None if gains is None else half_width(gains),
        promoted=deserved or force,
        forced=force and not deserved,
    )
    if verdict.promoted and champion_uri != uri:
        _move_alias(version.name, version.version, verdict)
    return verdict


def _why_not_comparable(config: TrainConfig, champion: TrainConfig) -> str | None:
    if config.family != champion.family:
        return f"they are {config.family} and {champion.family} models"
    own, other = (one.protocols()[0].clips for one in (config, champion))
    return None if (own.kind, own.size) == (other.kind, other.size) else "they work on frames of different sizes"


def _load_afresh(uri: str) -> None:
    """As a consumer would: by MLflow, from its own code, with no pickle and no model hub."""
    strict = {
        "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
        "HF_HUB_OFFLINE": "1",
        "MLFLOW_TRACKING_URI": tracking_uri(),
    }
    command = [sys.executable, "-P", str(Path(__file__).with_name("load_check.py")), uri]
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
    with explained():
        # The record comes first, so that no alias moves without one.
        client.set_model_version_tag(name, number, f"promotion.{moment}", json.dumps(asdict(verdict)))
        if verdict.forced:
            client.set_model_version_tag(name, number, "promotion.forced", moment)
        client.set_registered_model_alias(name, CHAMPION, number)
