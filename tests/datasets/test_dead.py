"""Dead stretches and black bars, from their measurement to the clips that are drawn."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import frameloom
from frameloom.cli.data import describe
from frameloom.clips.cuts import thumbnail
from frameloom.clips.spec import ClipSpec
from frameloom.datasets.ingest.motion import MotionMeter
from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe, recipe_of
from frameloom.errors import UserError
from frameloom.evaluation.left_out import left_out
from frameloom.media.reader import open_video
from support.footage import encode, ffmpeg, save_frames, scene

ALL_TRAIN = {"train": {"match": "*"}, "val": {"match": "val.*"}}
HINT = "Portrait sources that lost their top: 2. --crop-at top or --fit pad would keep it."
SPEC = ClipSpec(length=4, size=(32, 32))


def measured(frames, rate=25):
    meter = MotionMeter()
    for number, frame in enumerate(frames):
        meter.add(number / rate, thumbnail(frame), follows_cut=False)
    return meter.finish()


def decoded(path):
    with open_video(path, threads=1) as video:
        return [frame for _, frame in video.frames((128, 128))]


def held(seed, count, side=64):
    return scene(seed, 1, side).repeat(count, axis=0)


def test_each_kind_of_dead_stretch_is_found_to_the_frame():
    black, moving = np.zeros((10, 64, 64, 3), np.uint8), scene(0, 50)
    found = measured(np.concatenate([black, moving, held(1, 100), moving, black[:2], moving, 255 - black]))
    assert found.dead == (("blank", 0, 10), ("frozen", 60, 100), ("blank", 262, 10))
    assert measured(np.concatenate([black, moving, held(1, 100)])).motion == measured(moving).motion > 0
    assert measured(held(1, 100)).motion == 0
    assert measured(np.concatenate([held(1, 3) // 2 + held(2, 3) // 2, held(1, 30)])).dead == (("frozen", 0, 33),)


def test_noise_and_a_running_clock_do_not_bring_a_stretch_to_life(tmp_path):
    for name, options in (("x264", "-crf 30 -g 12"), ("grain", "-vf noise=alls=8:allf=t -preset ultrafast")):
        path = encode(tmp_path / f"{name}.mp4", held(0, 50, 256), f"-pix_fmt yuv420p {options}")
        assert measured(decoded(path)).dead_frames >= 45, name
    ffmpeg("-f lavfi -i smptebars=320x180:d=1.2 -preset ultrafast", tmp_path / "bars.mp4")
    bars = np.stack(decoded(tmp_path / "bars.mp4"))
    bars[:, 100:116, 40:88] = scene(0, 30)[:, 24:40, 8:56]
    assert measured(bars).dead == (("colour bars", 0, 30),)


def test_quiet_footage_is_not_dead():
    far, star = held(0, 75, 256), np.zeros((75, 256, 256, 3), np.uint8)
    for number in range(75):
        far[number, 100:105, 60 + number // 3 :][:, :2] //= 2
        star[number, 100, 60 + number] = 255
    sky = Image.fromarray(scene(3, 1, 256)[0])
    drift = [np.asarray(sky.resize((64, 64), box=(at / 12, 0, 128 + at / 12, 128))) for at in range(75)]
    quiet = {"far": far, "star": star, "dark": scene(1, 75) // 24, "drift": drift}
    quiet |= {f"on {hold}s": scene(2, 20).repeat(hold, axis=0) for hold in (2, 3, 6)}
    assert {name: dead for name, frames in quiet.items() if (dead := measured(frames).dead)} == {}
    assert not measured(held(0, 100), rate=240).dead


def test_a_small_figure_that_moves_on_the_spot_stands_out_of_noise():
    still = held(0, 50, 128) + np.random.default_rng(0).normal(0, 2, (50, 128, 128, 1))
    waving = still.copy()
    waving[:, 60:64, 60:62] += 6 * np.sin(np.arange(50) / 2).reshape(-1, 1, 1, 1)
    frozen, live = (measured(frames.clip(0, 255).astype(np.uint8)) for frames in (still, waving))
    assert (frozen.dead_frames, live.dead_frames) == (50, 0)


def test_real_footage_with_people_in_it_is_not_dead(shared):
    for path in [*sorted(shared.glob("data/gestures/*.mkv"))[:3], shared / "data/natural/carphone_pristine.mp4"]:
        assert not measured(decoded(path)).dead, path


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    np.save(folder / "mixed.npy", np.concatenate([0 * held(0, 40), scene(0, 30), held(1, 40), scene(2, 30)]))
    np.save(folder / "slate.npy", held(3, 200))
    np.save(folder / "val.npy", held(4, 40))
    return folder


def still_clips(batch):
    return int((batch == batch[:, :1]).all(axis=(1, 2, 3, 4)).sum())


def test_dead_stretches_are_stored_and_counted_and_drawn_only_if_there_is_nothing_else(videos, tmp_path):
    dataset = ingest(videos, tmp_path / "a", Recipe(size=32, cuts=False, splits=ALL_TRAIN), map).dataset
    assert sum(map(len, dataset.samples("train"))) == 340
    clips = dataset.clips(SPEC)
    assert clips.plan.clips_per_pass == 2 * 27
    assert still_clips(clips.batch(0, 0, 54)) == still_clips(next(clips.held_out(54, 54))) == 0
    assert not left_out(dataset, SPEC, "train", held_out=False)
    assert still_clips(dataset.clips(SPEC, "val").batch(0, 0, 4)) == 4
    assert left_out(dataset, ClipSpec(length=35, size=(32, 32)), "train", held_out=False).frames_left_out == 60
    summary = "\n".join(describe(dataset))
    assert "not drawn: 320 of 380 (280 frozen, 40 blank)" in summary and "The val split has only dead" in summary

    drawn = ingest(videos, tmp_path / "b", Recipe(size=32, draw_dead=True, splits=ALL_TRAIN), map).dataset
    assert still_clips(drawn.clips(SPEC).batch(0, 0, 54)) > 27
    with pytest.raises(UserError, match=r"made with draw_dead True \(now False\)"):
        ingest(videos, tmp_path / "b", Recipe(size=32, splits=ALL_TRAIN), map)


@pytest.mark.parametrize("settings", [{}, {"crop_at": "top"}, {"fit": "pad"}, {"fit": "stretch"}, {"size": "native"}])
def test_a_camera_still_points_at_what_it_saw(tmp_path, settings):
    frames = np.zeros((12, 96, 112, 3), np.uint8)
    frames[3:, :, 24:-24] = 90  # the bars show late, so it is read twice
    frames[3:, 28:32, 40:44] = 255
    folder = save_frames(tmp_path / "in/images", frames)
    views = [{"file_path": f"images/{at + 1}.png", "transform_matrix": np.eye(4).tolist()} for at in range(12)]
    camera = {"fl_x": 100, "fl_y": 100, "cx": 42 + 10, "cy": 30 + 5, "frames": views}
    (folder.parent / "transforms.json").write_text(json.dumps(camera))
    recipe = Recipe(**{"size": 48, "cuts": False, "lossless": True, "splits": {"test": {"match": "*"}}} | settings)
    dataset = ingest(folder.parent, tmp_path / "out", recipe, map).dataset
    [about], [stored] = dataset.descriptions("test"), dataset.samples("test")
    fx, fy, cx, cy = about["intrinsics"][-1]
    rows, columns = np.nonzero(stored[-1, ..., 0] > 170)
    height, width = stored.shape[1:3]
    seen = columns.mean() + 0.5, rows.mean() + 0.5
    assert seen == pytest.approx([(cx - 0.1 * fx) * width, (cy - 0.05 * fy) * height], abs=0.5)
    assert len(stored) == 12 and (stored[-1].min() == 0) == (settings == {"fit": "pad"})
    assert dataset.sources[0].measures.bars and not dataset.sources[0].is_enlarged


def test_a_portrait_that_is_cropped_in_the_middle_is_told_how_to_keep_its_top(tmp_path):
    (videos := tmp_path / "in").mkdir()
    np.save(videos / "upright.npy", upright := scene(0, 30)[:, :, :32])
    np.save(videos / "pillarbox.npy", np.pad(upright, ((0, 0), (0, 0), (40, 40), (0, 0))))
    np.save(videos / "letterbox.npy", np.pad(scene(1, 30)[:, :32], ((0, 0), (16, 16), (0, 0), (0, 0))))
    for name, settings in {"middle": {}, "top": {"crop_at": "0.5, 0"}, "whole": {"fit": "pad"}}.items():
        dataset = ingest(videos, tmp_path / name, recipe_of({"size": 32} | settings), map).dataset
        assert [line for line in describe(dataset) if "top" in line and "/" not in line] == [HINT] * (name == "middle")
    for wrong in ({"crop_at": "head"}, {"crop_at": "2,0"}, {"crop_at": "top", "fit": "pad"}):
        with pytest.raises(UserError, match=r"crop.at"):
            recipe_of(wrong)


def test_videos_added_to_a_dataset_of_the_last_release_are_treated_like_its_own(tmp_path):
    earlier = shutil.copytree(Path(__file__).parent / "sharded-by-0.2.0", tmp_path / "copy")
    before = frameloom.open_dataset(earlier / "dataset")
    spec = ClipSpec(length=2, size=(4, 4))
    assert np.array_equal(before.clips(spec, "test").batch(3, 5, 8), np.load(earlier / "batch.npy"))
    shutil.copy(earlier / "videos/barred.npy", earlier / "videos/copy.npy")
    result = frameloom.shard(earlier / "videos", earlier / "dataset")
    assert (result.videos, result.outdated, result.bars, result.dead) == (len(before.sources) + 1, 3, 0, {})
    assert "keeps black bars and draws from dead" in "".join(describe(frameloom.open_dataset(result.dataset)))
    anew = frameloom.shard(earlier / "videos", tmp_path / "new", size=16)
    assert anew.bars == 2 and anew.dead


def test_published_recipes_keep_their_protocols():
    for path in (Path(__file__).parents[2] / "shards").glob("*.yaml"):
        recipe = recipe_of(yaml.safe_load(path.read_text()))
        assert (recipe.keep_bars and recipe.draw_dead) or recipe.generate or recipe.layout == "human36m", path
