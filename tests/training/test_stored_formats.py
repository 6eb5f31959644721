"""What users stored with format 1 must open in every later version. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from frameloom.cli import demo
from frameloom.datasets.synthetic import write_arrays
from frameloom.fields import fields_of, with_fields
from frameloom.models.catalog import preset
from frameloom.models.contract import fit_picture
from frameloom.models.monkeynet.keypoints import Transfer
from frameloom.models.task import Size
from frameloom.models.tensors import to_uint8
from frameloom.models.weights import read_model
from frameloom.runs.request import RunRequest, check_run
from frameloom.training.checkpoints import Checkpoints
from frameloom.training.trainer import Trainer, new_model, section
from support.calls import stored_call

STORED = Path(__file__).with_name("format1")
RELEASED = Path(__file__).with_name("release-0.2.0")
PRESETS = json.loads((RELEASED / "presets.json").read_bytes())


@pytest.mark.parametrize("name", ["p2p-tiny", "monkeynet-tiny", "videoae-tiny", "videoae4d-tiny", "videoae4d-small"])
def test_a_stored_model_predicts_what_it_did(name):
    model = read_model(STORED / name)
    for key, expected in np.load(STORED / name / "expected.npz").items():
        np.testing.assert_allclose(model.predict(*stored_call(model))[key].astype(float), expected, atol=1)


def test_a_stored_interpolator_predicts_what_it_did():
    black = np.zeros((32, 32, 3), np.uint8)
    made = read_model(STORED / "bmbc-tiny").interpolate(black, black + 255)
    np.testing.assert_allclose(made[None].astype(float), np.load(STORED / "bmbc-tiny/expected.npz")["frames"], atol=1)


@pytest.mark.parametrize("family", ["p2p", "bmbc", "videoae", "videoae4d"])
def test_a_small_model_of_0_2_0_predicts_what_it_did(family):
    """`calls.json` has each call's parameters, and `calls.npz` its arrays, as NUMBER/in/NAME and NUMBER/out/NAME."""
    folder = RELEASED / f"{family}-small"
    model, arrays = read_model(folder), dict(np.load(folder / "calls.npz"))
    for number, params in enumerate(json.loads((folder / "calls.json").read_bytes())):
        if params.get("mode") == "stabilise":
            continue  # it now zooms to hide the borders, and uses no weights
        made, expected = model.predict(section(arrays, f"{number}/in/"), params), section(arrays, f"{number}/out/")
        assert made.keys() == expected.keys()
        for name, values in expected.items():
            assert (made[name].shape, made[name].dtype) == (values.shape, values.dtype)
            np.testing.assert_allclose(made[name].astype(float), values, atol=1 if values.dtype == np.uint8 else 1e-4)


@torch.no_grad()
def test_the_network_of_0_2_0s_small_monkeynet_paints_what_it_did():
    """`animate` now applies its motion to the still itself, so the stored answers are those of the network alone."""
    model, arrays = read_model(RELEASED / "monkeynet-small"), np.load(RELEASED / "monkeynet-small/calls.npz")
    still, *driver = (
        fit_picture(one, Size(64, 64), model.device) for one in (arrays["0/in/still"], *arrays["0/in/driver"])
    )
    source, seen = model.source(still, model.detector(still)), model.detector(torch.cat(driver))
    for number, points in enumerate([Transfer()(source.points, seen.rows(slice(1)), seen), model.future(source, 3)]):
        made = to_uint8(model.frames(source, points).pictures)
        np.testing.assert_allclose(made.astype(float), arrays[f"{number}/out/clip"], atol=1)


@pytest.mark.parametrize("name", PRESETS)
def test_what_began_with_a_preset_of_0_2_0_is_resumed_by_the_same_command(tmp_path, name):
    request = RunRequest(name, preset(name), "data", "old", storage=str(tmp_path))
    stored = {"family": request.config.family, **PRESETS[name]}
    (tmp_path / "sweeps/old").mkdir(parents=True)
    (tmp_path / "sweeps/old/record.json").write_text(json.dumps({"format": 1, "settings": stored, "dataset_url": ""}))
    config = request.as_begun("sweeps").config
    if config.needs_base:
        config = with_fields(config, {"base.turns": False})  # as --init-from gives it, for a base of 0.2.0
    request.refuse_changes(stored, {"family": config.family, **fields_of(config)})


@pytest.mark.parametrize(("name", "steps"), [("p2p-small", 1000), ("bmbc-small", 600)])
def test_the_demo_goes_on_where_that_of_0_2_0_has_run(tmp_path, monkeypatch, name, steps):
    monkeypatch.setenv("FRAMELOOM_STORAGE", str(tmp_path))
    clips = {"clip": np.zeros((20, 64, 64, 3), np.uint8)}
    dataset, family = write_arrays(tmp_path / "data", clips, splits={"clip": "train"}), preset(name).family
    shutil.copytree(STORED / "checkpoints", folder := tmp_path / f"runs/demo-{family}")
    stored = {"family": family, "dataset": dataset.version, "init_from": None, **PRESETS[name], "steps": steps}
    (folder / "record.json").write_text(json.dumps({"format": 1, "settings": stored, "dataset_url": dataset.url}))
    assert check_run(demo.run_request(name, dataset, demo.DemoArguments()), dataset)[3] == 20


def test_a_stored_checkpoint_restores():
    stored = read_model(STORED / "p2p-tiny")
    trainer = Trainer(stored.config, new_model(stored.config), torch.device("cpu"))
    checkpoint = Checkpoints(str(STORED / "checkpoints")).load(pytest.fail)
    trainer.restore(checkpoint.state)
    assert checkpoint.step == trainer.optimizers["main"].state["steps"] == 20
    torch.testing.assert_close(trainer.model.state_dict(), stored.state_dict())
