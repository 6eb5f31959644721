"""Footage that is too short or too small for a preset."""

import numpy as np
import pytest

from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe
from frameloom.datasets.synthetic import write_arrays
from frameloom.evaluation.left_out import trained_on
from frameloom.media.writer import write_clip
from frameloom.models.catalog import preset
from frameloom.runs.request import RunRequest
from support.commands import FRAMELOOM, clean_environment, run_json


def dataset_of(url, lengths, small=()):
    rng = np.random.default_rng(0)
    arrays = {
        f"v{n}": rng.integers(0, 255, (length, 16 if n in small else 64, 64, 3), np.uint8)
        for n, length in enumerate([*lengths, 12, 12])
    }
    return write_arrays(url, arrays, splits=dict(zip(arrays, ["train"] * len(lengths) + ["val", "test"], strict=True)))


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_one_clip_out_of_thirty_is_refused_with_flags_that_mend_it(cli, tmp_path, command):
    words = [command, "p2p-small", "--data", dataset_of(tmp_path, [9] * 29 + [10]).url]
    for more in [], ["--dry-run"]:
        said = cli.refusal(*words, *more)
        assert "29 of 30 sources" in said and "--model.max-length" in said
    assert cli.json(*words, "--dry-run", "--model.min-length", 9, "--model.max-length", 9)["left_out"] == {}


def test_a_run_that_has_begun_goes_on_and_is_told(tmp_path, caplog):
    dataset = dataset_of(tmp_path, [9, 9, 9, 10])
    RunRequest("p2p-small", preset("p2p-small"), dataset.url, "old").check(dataset, fresh=False)
    assert "3 of 4 sources" in caplog.text


def test_a_few_short_clips_beside_a_long_video_are_named_and_not_refused(cli, tmp_path):
    dataset = dataset_of(tmp_path, [9, 9, 60, 12], small=[3])
    own = cli.json("train", "p2p-small", "--data", dataset.url, "--dry-run")["left_out"]["train"]
    assert (own["too_short"], own["too_small"], own["frames_left_out"], own["frames"]) == (["v0", "v1"], ["v3"], 30, 90)
    assert [seen.source for seen in trained_on(preset("p2p-small"), dataset)] == ["v2"]


def test_a_source_that_only_one_stage_draws_from_is_trained_on(tmp_path):
    dataset = dataset_of(tmp_path, [1, 3, 40])
    assert [seen.source for seen in trained_on(preset("monkeynet-small"), dataset)] == ["v1", "v2"]


def test_a_film_of_mostly_short_shots_is_counted_and_not_refused(cli, tmp_path):
    rng = np.random.default_rng(0)
    pictures = rng.integers(0, 255, (15, 4, 4, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    write_clip(f"{tmp_path}/in/film/", pictures.repeat([40, 20, 20, 20, 20] * 3, 0), 25)
    dataset = ingest(str(tmp_path / "in"), str(tmp_path / "data"), Recipe(size="64")).dataset
    words = ["train", "p2p-small", "--data", dataset.url, "--model.max-length", 30, "--dry-run"]
    own = cli.json(*words)["left_out"]["train"]
    assert own["too_short"] == [] and own["frames_left_out"] > own["frames"] / 2


@pytest.mark.slow
def test_the_registered_model_says_what_was_left_out(tmp_path):
    dataset, env = dataset_of(tmp_path / "data", [2, 16, 16]), clean_environment(tmp_path / "home")
    model = run_json([*FRAMELOOM, "train", "p2p-tiny", "--data", dataset.url, "--steps", "2"], env=env)["model"]
    trace = run_json([*FRAMELOOM, "models", model], env=env)
    assert (trace["sources"], trace["left_out"]["train"]["too_short"]) == (["v1", "v2"], ["v0"])
    assert trace["footage_left_out"] == "train: 1 of 3 sources, 2 of 34 frames"
