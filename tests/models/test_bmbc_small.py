import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import frameloom
from frameloom.errors import UserError
from frameloom.fields import flatten, with_fields
from frameloom.metrics.image import psnr, quantise
from frameloom.models.bmbc.small.fields import Fields, synthesise
from frameloom.models.bmbc.small.model import structure_error
from frameloom.models.bmbc.small.scenes import layered_scenes
from frameloom.models.bmbc.stream import Span, in_between
from frameloom.models.catalog import preset
from frameloom.models.contract import Draws
from frameloom.models.folder import read_config
from frameloom.models.layers.alignment import blur
from frameloom.models.layers.warp import warp
from frameloom.models.tensors import to_float, to_uint8
from frameloom.models.weights import weights_sha256
from frameloom.runs.loading import locate
from frameloom.tracking.card import model_card
from frameloom.training.trainer import Trainer, new_model
from support.moving import discs, pan, texture

CPU = torch.device("cpu")
RECIPE = Path(__file__).parents[2] / "recipes/bmbc"
SHIPPED = locate("builtin:bmbc").folder
RELEASED = Path(__file__).parents[1] / "training/release-0.2.0/bmbc-small"


def trained(config):
    trainer, rng = Trainer(config, new_model(config), CPU), np.random.default_rng(0)
    for step in range(config.steps):
        trainer.step(step, to_uint8(discs(rng, 4, [0, 0.5, 1])))
    return trainer.evaluating().requires_grad_(False)


@pytest.fixture(scope="module")
def model():
    return frameloom.load_model("builtin:bmbc").requires_grad_(False)


def scores(model, clips):
    return model.score(clips, model.config.validation(), Draws((0,), range(len(clips)), CPU))


def gain(model, clips):
    by_name = scores(model, clips)
    return (by_name["model"].metrics["psnr"] - by_name["blend"].metrics["psnr"]).mean().item()


@pytest.mark.parametrize("start", [preset("bmbc-small"), read_config(RELEASED)], ids=["today", "0.2.0"])
def test_a_few_steps_improve_on_the_classical_start(start):
    config = with_fields(start, {"steps": 60, "crop": 32, "batch_size": 4})
    clips = discs(np.random.default_rng(1), 24, [0, 0.5, 1])
    assert gain(trained(config), clips) > max(4, gain(new_model(config), clips) + 0.2)


def test_the_builtin_model_is_what_its_recipe_makes_and_can_be_trained_on(model):
    recipe = yaml.safe_load((RECIPE / "train.yaml").read_text())
    start = preset(recipe.pop("preset"))
    assert model.config == with_fields(start, flatten(recipe))
    new_model(start).start_from(model)
    card, lineage, credits = (
        path.read_text(encoding="utf-8")
        for path in (SHIPPED / "README.md", SHIPPED / "lineage.json", RECIPE / "credits.md")
    )
    assert weights_sha256(model) in card and card == model_card("bmbc", model, json.loads(lineage)) + credits


@pytest.mark.parametrize("t", [0.25, 0.5])
def test_writing_stays_fixed_over_a_pan(model, t):
    mask = Image.new("1", (192, 96))
    ImageDraw.Draw(mask).text((20, 60), "Turn left at the bridge", fill=1, font_size=14)
    frames, mask = pan(2, 96, 192, 12), np.asarray(mask)
    frames[:, mask] = 255
    assert (model.interpolate(*frames, [t])[0][mask].mean(-1) < 200).mean() < 0.05


def test_a_thing_that_moves_farther_than_its_width_does_not_vanish(model):
    clip = texture(np.random.default_rng(5), 128, 192).repeat(3, 1, 1, 1) / 4 + 0.3
    for i in range(3):
        clip[i, :, 52:76, 70 + 14 * i : 90 + 14 * i] = torch.tensor([0.8, 0.35, 0.2]).view(3, 1, 1)
    made, inside = model.between(clip[:1], clip[2:], [0.5])[0, 0], (..., slice(55, 73), slice(87, 101))
    assert (made - clip[1])[inside].abs().mean() < 0.15 * (clip[0] - clip[1])[inside].abs().mean()


@pytest.mark.parametrize("step", [1, 3])
def test_every_time_of_a_pan_beats_a_blend(model, step):
    by_name = scores(model, to_float(torch.from_numpy(pan(9, 96, 192, step)))[None])
    assert by_name["model"].curves["psnr"].shape == (1, 7)
    assert (by_name["model"].curves["psnr"] > by_name["blend"].curves["psnr"] + 4).all()


def test_scores_are_what_their_names_say(model):
    clip = torch.tensor([0, 10, 40, 100, 160]).div(255).view(1, 5, 1, 1, 1).expand(1, 5, 3, 16, 16)
    by_name = scores(model, clip)
    assert by_name["blend"].curves["ie"][0].tolist() == pytest.approx([30, 40, 20])
    assert by_name["repeat"].curves["ie"][0].tolist() == pytest.approx([10, 40, 60])
    assert by_name["repeat"].curves["psnr"][0, 0] == pytest.approx(20 * np.log10(25.5))


@pytest.mark.parametrize("kind", ["still", "noise", "fade", "fade to black", "flicker", "dissolve", "snow"])
def test_change_that_is_not_motion_is_no_worse_than_a_blend(model, kind):
    rng = np.random.default_rng(2)
    a, b = texture(rng, 96, 128), texture(rng, 96, 128)
    time, noise = torch.arange(5.0).view(5, 1, 1, 1), torch.from_numpy(rng.standard_normal((5, 3, 96, 128), "f"))
    clip = {
        "still": a + 0 * time,
        "noise": a + 0.03 * noise,
        "fade": a * (1 - 0.1 * time),
        "fade to black": a * (0.4 - 0.1 * time),
        "flicker": a * torch.tensor([0.9, 1.0, 1.05, 0.95, 0.85]).view_as(time),
        "dissolve": torch.lerp(a, b, 0.3 + 0.1 * time),
        "snow": 0.5 + 0.2 * noise,
    }[kind]
    clip = quantise(clip)
    made = [planes[0] for _, planes in in_between(model, spans(to_uint8(clip[::2]), [0.5])) if planes]
    blend = quantise((clip[:-2:2] + clip[2::2]) / 2)
    assert (psnr(torch.from_numpy(np.stack(made)) / 255, clip[1::2]) > psnr(blend, clip[1::2]) - 0.2).all()


def test_a_small_object_in_a_noisy_picture_still_moves(model):
    rng = np.random.default_rng(3)
    clip = texture(rng, 192, 256).repeat(3, 1, 1, 1) / 2
    for i in range(3):
        clip[i, :, 90:104, 100 + 4 * i : 114 + 4 * i] = 1
    clip += 0.05 * torch.from_numpy(rng.standard_normal(clip.shape, "f"))
    made, near = model.between(clip[:1], clip[2:], [0.5])[0, 0], (..., slice(80, 114), slice(90, 132))
    assert psnr(made[near], clip[1][near]) > psnr((clip[0] + clip[2])[near] / 2, clip[1][near]) + 2


@given(st.integers(1, 70), st.integers(1, 70), st.floats(0, 1))
def test_any_size_and_time(model, height, width, t):
    first, last = np.random.default_rng(0).integers(0, 256, (2, 1, height, width, 3), np.uint8)
    made = model.between(*(to_float(torch.from_numpy(frame)) for frame in (first, last)), [t])
    assert made.shape == (1, 1, 3, height, width) and made.isfinite().all()


def test_predict_reaches_any_time_and_names_bad_input(model):
    frames = pan(11)
    made = model.predict({"frames": frames[::10]}, {"pairwise": True, "times": [0, 0.3, 1]})["clip"]
    assert np.array_equal(made[::2], frames[::10])
    assert np.abs(frames.astype(int) - made[1]).mean((1, 2, 3)).argmin() == 3
    for wrong, message in (frames[:1], "uint8 H×W×3"), (frames[0] / 255, "float64"), (frames[0, 1:], "differ"):
        with pytest.raises(UserError, match=message):
            model.interpolate(frames[0], wrong)


def test_made_up_scenes_move_as_they_claim():
    pictures = torch.cat([texture(np.random.default_rng(seed), 64, 64) for seed in range(32)])
    scenes, motion = layered_scenes(pictures, Draws((0,), range(32), CPU))
    for end, way in (scenes[:, 0], -1), (scenes[:, 2], 1):
        errors = [(warp(end, motion, way * scale) - scenes[:, 1]).abs().median() for scale in (1, 0.7, 1.3)]
        assert errors[0] < 0.7 * min(errors[1:])


def test_the_structure_error_prefers_a_sharp_picture_out_of_place_to_a_blur():
    truth = torch.rand(1, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    shifted, blurred = truth.roll(2, 3), blur(blur(truth.roll(2, 3)))
    assert psnr(blurred, truth) > psnr(shifted, truth)
    assert structure_error(truth, truth) < 1e-3 < structure_error(shifted, truth) < structure_error(blurred, truth)


@pytest.mark.parametrize("shift", [(0.5, 0), (0, 1.5), (2, 1)])
def test_a_sharp_warp_is_a_bicubic_one(shift):
    picture = torch.rand(1, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    bend = torch.tensor(shift).view(1, 2, 1, 1).expand(1, 2, 24, 24).float()
    made = synthesise(picture, picture, Fields(0 * bend, bend, torch.zeros(1, 4, 24, 24)), sharp=True)
    assert (made - warp(picture, bend, mode="bicubic"))[..., 4:-4, 4:-4].abs().max() < 1e-4


def test_a_workers_rows_give_their_share_of_the_gradient(model):
    clips, learner = discs(np.random.default_rng(4), 3, [0, 0.5, 1]), new_model(model.config)
    learner.load_state_dict(model.state_dict())

    def gradient(rows):
        loss = learner.losses(clips[rows.start : rows.stop], "level", Draws((0, 0), rows, CPU)).objectives["level"]
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss * len(rows), list(learner.parameters()))])

    whole = gradient(range(3))
    assert (gradient(range(1)) + gradient(range(1, 3)) - whole).norm() < 1e-3 * whole.norm()


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_a_step_waits_for_no_value_and_survives_autocast(device):
    learner = new_model(preset("bmbc-small")).to(device)
    with torch.autocast("cpu", torch.bfloat16):
        losses = learner.losses(torch.rand(2, 3, 3, 32, 32).to(device), "level", Draws((0,), range(2), learner.device))
        made = learner.between(*torch.rand(2, 1, 3, 20, 30).to(device), [0.3])
    losses.objectives["level"].backward()
    assert made.dtype == losses.objectives["level"].dtype == torch.float32
    assert all(parameter.grad is not None for parameter in learner.parameters())


def spans(frames, times):
    for number, frame in enumerate(frames):
        yield Span((frame.transpose(2, 0, 1),), 1.0, [(t, number + t) for t in times])


def test_neighbouring_frames_reveal_acceleration(model):
    wide = pan(1, 64, 200, 0)[0]
    frames = np.stack([wide[:, i * i : i * i + 128] for i in range(7)])
    streamed = dict(in_between(model, spans(frames[::2], [0.5])))[1.5][0].transpose(1, 2, 0)
    alone = model.interpolate(frames[2], frames[4])[0]
    errors = [np.abs(made.astype(int) - frames[3])[:, 24:-24].mean() for made in (streamed, alone)]
    assert errors[0] < 0.6 * errors[1]


def test_pairs_taken_together_equal_pairs_taken_alone(model):
    frames = [model.encode_frame((to_float(torch.from_numpy(pan(2, seed=i // 2)[i % 2, None])),)) for i in range(4)]
    pairs = [(frames[0], frames[1]), (frames[3], frames[2]), (frames[0], frames[0])]
    for together, pair in zip(model.estimate_motions(pairs), pairs, strict=True):
        assert psnr(model.render(together, 0.3)[0], model.render(model.estimate_motion(*pair), 0.3)[0]) > 60


def test_erratic_motion_leans_on_a_blend_and_repeated_frames_do_not(model):
    wide = pan(1, 64, 100, 0)[0]

    def miss(places):
        frames = np.stack([wide[:, x : x + 80] for x in places])
        made = dict(in_between(model, spans(frames, [0.5])))[1.5][0].transpose(1, 2, 0)
        return np.abs(made - frames[1:3].mean(0)).mean()

    assert miss([10, 4, 10, 4]) < 0.4 * miss([4, 4, 10, 10])


@pytest.mark.parametrize("name", ["bmbc-tiny", "bmbc-small"])
def test_no_work_is_done_twice_and_few_frames_are_held(name, monkeypatch):
    streamer, calls, read = new_model(preset(name)).eval(), [], []
    for method in "encode_frame", "estimate_motions", "render":
        real = getattr(streamer, method)
        monkeypatch.setattr(
            streamer,
            method,
            lambda *a, m=method, f=real: calls.extend([m] * (len(a[0]) if m == "estimate_motions" else 1)) or f(*a),
        )
    frames = (read.append(None) or frame for frame in pan(48, 16, 16))
    labels = []
    for label, _ in in_between(streamer, spans(frames, [0, 0.25, 0.5])):
        labels.append(label)
        assert len(read) <= label + 36
    assert labels == [number + t for number in range(48) for t in (0, 0.25, 0.5)]
    assert [calls.count(method) for method in ("encode_frame", "estimate_motions", "render")] == [48, 47, 94]
