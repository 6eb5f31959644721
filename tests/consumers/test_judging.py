"""Evaluating, the report, and promotion."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from PIL import Image

import frameloom
from frameloom.cli.main import main
from frameloom.datasets.synthetic import write_arrays
from frameloom.evaluation.lineage import Seen, overlap
from frameloom.models.catalog import preset
from frameloom.models.store import save_model
from frameloom.tracking import registry
from frameloom.tracking.store import tracking_uri
from frameloom.training.trainer import new_model
from support.browser import browser_page
from support.commands import FRAMELOOM, clean_environment, run_json
from support.models import stirred
from support.p2p import small
from support.registered import register

from .conftest import FAMILIES


def test_ray_gives_the_same_numbers_as_one_process(shelf, cli):
    words = ["evaluate", "models:/p2p/1", "models:/videoae/1", "--data", "data", "--clips", "20", "--split", "train"]
    on_ray = run_json([*FRAMELOOM, *words, "--workers", "2"], env=clean_environment(shelf.home))
    assert on_ray["protocols"][0]["clips"] == 20
    assert on_ray == cli.json(*words)


def test_renamed_training_videos_in_a_test_split_are_named(shelf, cli, capsys):
    trained_on = next(source.source for source in shelf.dataset.sources if source.splits == ("train",))
    arrays = {"renamed": shelf.clips[trained_on], "new": 255 - shelf.clips[trained_on]}
    write_arrays("other", arrays, splits=dict.fromkeys(arrays, "test"))
    assert cli.json("evaluate", "models:/bmbc/1", "--data", "data")["overlap"] == []
    assert main(["evaluate", "models:/bmbc/1", "--data", "other"]) == 0
    assert "overlaps what models:/bmbc/1 trained on, which flatters it. Sources: 1 (renamed)" in capsys.readouterr().err


def test_a_video_split_in_time_overlaps_only_where_it_was_seen(tmp_path):
    dataset = write_arrays(tmp_path, {"only": np.random.default_rng(0).integers(0, 255, (100, 8, 8, 3), np.uint8)})
    [source] = dataset.sources
    assert source.splits == ("train", "val", "test")
    assert overlap([Seen("x", source.digest, 0, 0.8)], dataset, "test") == []
    assert overlap([Seen("x", source.digest, 0, 0.9)], dataset, "test") == ["only"]


def test_the_report_plays_every_family_in_step_and_fetches_nothing(shelf, cli, tmp_path):
    save_model(stirred(preset("bmbc-tiny"), 0.1).float(), rival := tmp_path / "<i>rival")
    uris = [f"models:/{family}/1" for family in FAMILIES]
    result = cli.json("evaluate", *uris, rival, "--data", "data", "--html", tmp_path / "report.html")
    client = MlflowClient(tracking_uri(), tracking_uri())
    assert len(client.list_artifacts(registry.resolve(uris[0]).run_id, "reports")) == 1

    with browser_page() as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url.partition(":")[0]))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator(".player").count() == len(FAMILIES)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert set(fetched) <= {"file", "data"} and fetched.count("file") == 1
        assert "<b>clip&" in page.inner_text("main") and page.locator("main i").count() == 0

        interpolation = page.locator("section", has=page.locator("h2", has_text="bmbc")).first
        ours, theirs = (one["metrics"]["psnr"] for one in (result["models"][1], result["models"][-1]))
        assert f"Δ {ours - theirs:+.3g}" in interpolation.locator("tr", has_text="psnr").inner_text()

        player = page.locator(".player").first
        page.wait_for_function("() => document.querySelector('.player input').value > 0")
        player.locator("input[type=range]").fill("3")
        assert player.locator("button").inner_text() == "Play"
        places = player.locator(".tile").evaluate_all("tiles => tiles.map(t => getComputedStyle(t).objectPosition)")
        assert len(places) > 20 and len(set(places)) == 1

        clip = player.locator(".clip.worst").first
        source, _, start = clip.locator("p").inner_text().rpartition(", from frame ")
        shot = Image.open(io.BytesIO(clip.locator(".tile").first.screenshot())).convert("RGB").resize((64, 64))
        errors = np.abs(shelf.clips[source].astype(int) - np.asarray(shot)).mean((1, 2, 3))
        assert errors.argmin() == int(start) + 3 * preset("p2p-tiny").protocols()[0].clips.strides[0]
        player.locator(".errors").uncheck()
        assert not player.locator(".tile.error").first.is_visible()


def test_the_report_draws_skeletons(cli, tmp_path):
    poses = {f"{n}": np.random.default_rng(n).normal(size=(40, 17, 3)).astype(np.float32) for n in range(3)}
    save_model(small("skeleton").float(), tmp_path / "model")
    cli.json(
        "evaluate",
        tmp_path / "model",
        "--data",
        write_arrays(tmp_path / "data", poses).url,
        "--html",
        tmp_path / "r.html",
    )
    assert (tmp_path / "r.html").read_text().count("data:image/webp") > 10


def test_promotion_keeps_the_better_version_unless_forced(shelf, cli, capsys):
    good, bad = new_model(preset("videoae-small")).eval(), stirred(preset("videoae-small"), 0.3).float().eval()
    first, second = (register("contest", model, shelf.dataset) for model in (good, bad))
    assert cli.json("promote", first, "--data", "data")["champion"] is None

    assert main(["promote", second, "--data", "data"]) == 1
    assert "worse by" in capsys.readouterr().err
    assert registry.uri_of(registry.resolve("models:/contest@champion")) == first

    verdict = cli.json("promote", second, "--data", "data", "--force")
    assert verdict["margin"] == pytest.approx(verdict["score"] - verdict["champion_score"])
    [record] = cli.json("models", "models:/contest@champion")["promotions"].values()
    assert (record["model"], record["forced"], record["champion"]) == (second, True, first)
    assert cli.json("promote", first, "--data", "data")["forced"] is False
    torch.testing.assert_close(frameloom.load_model("models:/contest@champion").state_dict(), good.state_dict())

    other = register("contest", new_model(preset("p2p-tiny")).eval(), shelf.dataset)
    assert "p2p and videoae" in cli.refusal("promote", other, "--data", "data")


def test_a_version_that_consumers_cannot_load_is_never_promoted(shelf, capsys):
    uri = register("broken", new_model(preset("p2p-tiny")).eval(), shelf.dataset)
    Path(registry.resolve(uri).source.removeprefix("file://"), "artifacts/source/models/store.py").unlink()
    assert main(["promote", uri, "--data", "data", "--force"]) == 1
    assert "fresh process" in capsys.readouterr().err
    assert registry.with_alias("broken", "champion") is None
