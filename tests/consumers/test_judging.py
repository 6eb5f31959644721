"""Evaluating, the report, and promotion."""

import base64
import html
import io
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from mlflow import MlflowClient
from PIL import Image
from scipy import stats

import frameloom
from frameloom.cli.main import main
from frameloom.datasets.synthetic import write_arrays
from frameloom.evaluation.comparison import TRIVIAL, Comparison, Method
from frameloom.evaluation.lineage import Seen, overlap
from frameloom.evaluation.page import curves
from frameloom.evaluation.score import MODEL, ClipScores, HeldOut
from frameloom.fields import with_fields
from frameloom.metrics.image import psnr
from frameloom.models.catalog import preset
from frameloom.models.layers.vgg import VGG16
from frameloom.models.weights import save_model
from frameloom.tracking import promotion, registry
from frameloom.tracking.connection import tracking_uri
from frameloom.training.trainer import new_model
from support.browser import browser_page
from support.commands import FRAMELOOM, clean_environment, gliding_squares, run_json
from support.models import stirred
from support.p2p import small
from support.registered import register

from .conftest import FAMILIES


@pytest.mark.slow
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
        for table in interpolation.locator(".scores").all():
            assert f"{abs(ours - theirs):.3g}" in table.locator("tr", has_text="psnr").inner_text()
        assert interpolation.locator(".scores").count() == 2

        # Every name is explained, and a reference is never judged.
        assert not any(text.endswith(("answer.", "to beat.")) for text in page.locator("dd").all_inner_texts())
        assert all(page.locator("section[id] > h2 + p").all_inner_texts())
        assert page.locator("td[data-label='ceiling (reference)']").count()
        assert not page.locator("td[data-label$='(reference)'] :is(.better, .worse)").count()

        player = page.locator(".player").first
        page.wait_for_function("() => document.querySelector('.player input').value > 0")
        player.locator("input[type=range]").fill("3")
        assert player.locator("button").inner_text() == "Play"
        places = player.locator(".tile").evaluate_all("tiles => tiles.map(t => getComputedStyle(t).objectPosition)")
        assert len(places) > 20 and len(set(places)) == 1

        clip = player.locator(".clip.worst").first
        source, _, start = clip.locator("p").inner_text().rpartition(", at 0:")
        start = round(float(start.split()[0]) * 25)
        shot = Image.open(io.BytesIO(clip.locator(".tile").first.screenshot())).convert("RGB").resize((64, 64))
        errors = np.abs(shelf.clips[source].astype(int) - np.asarray(shot)).mean((1, 2, 3))
        assert errors.argmin() == start + 3 * preset("p2p-tiny").protocols()[0].clips.strides[0]
        player.locator(".errors").uncheck()
        assert not player.locator(".tile.error").first.is_visible()

        page.set_viewport_size({"width": 360, "height": 700})
        clips = page.locator(".list").first
        clips.locator("summary").press("Enter")
        assert clips.locator("tbody tr").count() == result["protocols"][0]["clips"]
        page.keyboard.press("Tab")
        page.keyboard.type(source)
        page.keyboard.press("Tab")
        page.keyboard.press("ArrowDown")
        rows = [row.locator("th, td").all_inner_texts() for row in clips.locator("tbody tr").all()]
        assert rows[0][2] == clip.locator("figcaption b").first.inner_text()
        assert clip.locator("p").inner_text() in ["{}, at {}".format(*row) for row in rows]
        assert all(source in name for name in clips.locator("tbody th").all_inner_texts())
        assert page.locator("html, .scroll").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")


def test_models_of_a_family_meet_the_same_clips_and_each_is_judged(cli, tmp_path):
    folders = [tmp_path / name / "model" for name in ("poor", "good")]
    for folder, noise, clips in zip(folders, (0.3, 0.001), (2, 6), strict=True):
        save_model(stirred(with_fields(preset("bmbc-tiny"), {"test_clips": clips}), noise).float(), folder)
    data, file = as_split(tmp_path / "data", cut_to([4] * 6), "train"), tmp_path / "r.html"
    result = cli.json("evaluate", *folders, "--data", data, "--split", "train", "--no-lpips", "--html", file)
    assert [one["protocols"][0]["clips"] for one in result["models"]] == [6, 6]

    page = file.read_text()
    poor, good = re.findall(r'class="verdict">(.*?)</p>', page, re.DOTALL)
    assert "worse than good/model" in poor and "worse than blend (trivial answer)" in poor
    assert "better than poor/model" in good and "blend (trivial answer)" in good
    assert re.findall("Worst clips of <span>(.*?)<", page) == ["poor/model", "good/model"]
    assert "The test x4 was left out" in page and "Held-out results" not in page
    command = html.unescape(re.findall('class="command">(.*?)<', page)[0])
    assert cli.json(*shlex.split(command)[1:]) == result


@pytest.mark.parametrize("family", FAMILIES)
def test_lpips_is_of_the_predicted_frames_for_the_model_and_its_baselines(shelf, cli, tmp_path, monkeypatch, family):
    safetensors.torch.save_file(VGG16().state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setenv("FRAMELOOM_VGG", str(tmp_path))
    # With PSNR in its place, the value shows which frames were compared.
    monkeypatch.setattr(VGG16, "lpips", lambda _, truth, made: torch.stack([psnr(one, truth) for one in made]))
    words = ["evaluate", f"models:/{family}/1", "--data", "data", "--clips", "1", "--samples", "1"]
    result = cli.json(*words, "--html", tmp_path / "r.html")
    for scores in result["metrics"], *result["baselines"].values():
        assert scores["lpips"] == pytest.approx(scores["psnr"], abs=0.01)
    assert "lpips" not in cli.json(*words, "--no-lpips")["metrics"]
    assert "lpips" in (tmp_path / "r.html").read_text()


def test_neither_a_distant_baseline_nor_an_exact_frame_flattens_a_plot(shelf):
    model = new_model(preset("bmbc-tiny"))
    held_out = HeldOut(shelf.dataset, model.config.protocols()[0], "test")

    def method(name, kind, curve):
        scores = ClipScores({}, {"psnr": np.tile(curve, (len(held_out), 1))}, {}, {}, None)
        return Method(name, kind, name, scores, [model])

    rivals = [method("fade", TRIVIAL, [28.0, 27, 100]), method("black", TRIVIAL, [6.0, 6, 6])]
    [plot] = curves(Comparison(held_out, True, [method(MODEL, MODEL, [30.0, 29, 31]), *rivals]))
    labels = re.findall(r">(\d\d+)(?:\.\d+)?</text>", base64.b64decode(plot.picture.partition(",")[2]).decode())
    assert plot.off_scale == ["black"] and plot.has_exact_frames
    assert labels and all(25 <= int(label) <= 33 for label in labels)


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
    Path(registry.resolve(uri).source.removeprefix("file://"), "artifacts/source/models/weights.py").unlink()
    assert main(["promote", uri, "--data", "data", "--force"]) == 1
    assert "fresh process" in capsys.readouterr().err
    assert registry.with_alias("broken", "champion") is None


def cut_to(lengths):
    clips = gliding_squares(len(lengths), max(lengths))
    return {name: clip[:length] for (name, clip), length in zip(clips.items(), lengths, strict=True)}


def as_split(url, arrays, split="test"):
    return write_arrays(url, arrays, splits=dict.fromkeys(arrays, split)).url


def test_an_interval_counts_each_video_once_with_its_copies(shelf, cli, tmp_path):
    def scored(name, arrays):
        return cli.json("evaluate", "models:/bmbc/1", "--data", as_split(tmp_path / name, arrays), "--clips", 100)

    videos = cut_to([4, 4, 4])
    alone = [scored(name, {name: clip}) for name, clip in videos.items()]
    assert {one["intervals"]["model"]["psnr"] for one in alone} == {None}
    wanted = stats.t.ppf(0.975, 2) * stats.sem([one["metrics"]["psnr"] for one in alone])
    doubled = scored("doubled", videos | {f"copy of {name}": clip for name, clip in videos.items()})
    assert (doubled["protocols"][0]["clips"], doubled["protocols"][0]["sources"]) == (12, 3)
    assert doubled["intervals"]["model"]["psnr"] == pytest.approx(wanted, rel=1e-4)


def test_one_video_gives_no_verdict_and_what_is_left_out_is_named(shelf, cli, capsys, tmp_path):
    videos = cut_to([16, 3, 16])
    videos["clip2"] = videos["clip2"][:, :32]
    words = ["evaluate", "models:/p2p/1", "--data", as_split(tmp_path / "data", videos)]
    [own, *_] = cli.json(*words)["left_out"].values()
    assert (own["too_short"], own["too_small"], own["frames_left_out"]) == (["clip1"], ["clip2"], 19)
    assert main([*words, "--html", str(tmp_path / "r.html")]) == 0
    page = (tmp_path / "r.html").read_text()
    for text in capsys.readouterr().out, page:
        assert "Too short: 1 (clip1). Too small: 1 (clip2)." in text and "of one source video" in text
    assert not re.search(r"(better|worse) than|±&nbsp;\d", page)


def test_monkeynet_scores_short_videos_whole(shelf, cli, tmp_path):
    videos = cut_to([2, 4, 6])
    data = as_split(tmp_path / "data", {name: clip[:, ::2, ::2] for name, clip in videos.items()})
    result = cli.json("evaluate", "models:/monkeynet/1", "--data", data, "--html", tmp_path / "r.html")
    errors = [np.abs(clip / 255 - clip[0] / 255)[:, ::2, ::2].mean((1, 2, 3)) for clip in videos.values()]
    assert result["left_out"] == {}
    assert result["baselines"]["repeat"]["l1"] == pytest.approx(np.mean([own.mean() for own in errors]))
    assert result["curves"]["repeat"]["l1"][3:] == pytest.approx([(errors[1][3] + errors[2][3]) / 2, *errors[2][4:]])


@pytest.mark.parametrize("flag", ["--clips", "--samples"])
def test_absurd_counts_are_refused(cli, flag):
    assert "at most" in cli.refusal("evaluate", "models:/p2p/1", "--data", "data", flag, 10**9)


def test_evaluate_takes_the_threads_that_it_is_given(shelf, cli, monkeypatch):
    monkeypatch.setenv("FRAMELOOM_THREADS", "7")
    monkeypatch.setattr(torch, "set_num_threads", (asked := []).append)
    cli.json("evaluate", "models:/bmbc/1", "--data", "data", "--clips", 1)
    assert asked == [7]


@pytest.fixture
def no_load_check(monkeypatch):
    """It takes seconds each time, and has its own test."""
    monkeypatch.setattr(promotion, "_load_afresh", lambda uri: None)


@pytest.mark.parametrize(
    ("change", "said"), [({"channels": 1}, "grey"), ({"descriptor": False, "alpha_cpc": 0, "p_skip": 0}, "third")]
)
def test_scores_against_another_truth_are_never_compared(shelf, cli, tmp_path, no_load_check, change, said):
    config = with_fields(preset("p2p-tiny"), {"model.network": "paper"})
    unlike = with_fields(config, {f"model.{name}": value for name, value in change.items()})
    first, second = (register(said, new_model(one).eval(), shelf.dataset) for one in (config, unlike))
    cli.json("promote", first, "--data", "data")
    assert said in cli.refusal("promote", second, "--data", "data").partition("scored against")[2]
    verdict = cli.json("promote", second, "--data", "data", "--force")
    assert (verdict["forced"], verdict["margin"]) == (True, None)

    cli.json("evaluate", first, second, "--data", "data", "--clips", 1, "--html", tmp_path / "r.html")
    verdicts = re.findall(r'class="verdict">(.*?)</p>', (tmp_path / "r.html").read_text(), re.DOTALL)
    assert verdicts and not any(first in text and second in text for text in verdicts)


def test_a_model_is_not_promoted_on_clips_that_it_trained_on(shelf, cli, capsys, tmp_path, no_load_check):
    splits = dict.fromkeys(shelf.clips, "train") | {"other": "val"}
    everything = write_arrays(tmp_path / "all", shelf.clips | {"other": 255 - shelf.clip}, splits=splits)
    good, bad = new_model(preset("videoae-small")).eval(), stirred(preset("videoae-small"), 0.3).float().eval()
    leaked = register("leak", good, everything)
    assert "it trained on 1 of the 1 sources" in cli.refusal("promote", leaked, "--data", "data")
    assert registry.with_alias("leak", "champion") is None
    verdict = cli.json("promote", leaked, "--data", "data", "--force")
    assert (verdict["forced"], verdict["overlap"]) == (True, 1)

    assert main(["promote", register("leak", bad, shelf.dataset), "--data", "data"]) == 1
    said = capsys.readouterr().err
    assert f"{leaked} trained on 1 of those sources" in said and "on one source video" in said
    verdict = cli.json("promote", register("leak", good, shelf.dataset), "--data", "data")
    assert (verdict["forced"], verdict["overlap"], verdict["champion_overlap"]) == (False, 0, 1)
