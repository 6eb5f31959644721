"""`frameloom import`, on narrow networks in the authors' layouts. `test_authors_outputs.py` checks the layouts."""

import hashlib
import os
import shutil
import sys
import zipfile
from pathlib import Path

import fsspec
import mlflow
import numpy as np
import pytest
import torch

import frameloom
from frameloom.datasets.synthetic import write_arrays
from frameloom.fields import with_fields
from frameloom.media.writer import write_clip, write_image
from frameloom.models import catalog
from frameloom.models.published import layouts
from frameloom.tracking import registry
from frameloom.training.conversion import stored_shapes
from services import ROOT
from support.commands import gliding_squares
from support.published import adam_state, by_entry, p2p_arguments, save_on_a_gpu

SCENE = {"vgg": "", "frames": 3, "test_frames": (3,)}
NARROW = {
    "bmbc-vimeo90k": {"crop": 64, "model.motion.dense": (4,) * 5, "model.motion.refiner": (4,) * 6},
    "monkeynet-actions": {"model.width": 2, "model.critic_width": 2, "model.predictor_width": 4, "backbone": ""}
    | {"test_frames": 3, "predictor.frames": 3},
    "videoae-matterport3d": SCENE | {"model.size": 32, "model.width": 4, "model.blocks": (1, 1, 1, 1)},
    "videoae4d-hmdb51": SCENE | {"base.size": 32, "base.width": 4, "base.blocks": (1, 1, 1, 1)},
    "p2p-weizmann": {"model.width": 4, "model.max_length": 12, "model.test_lengths": (4,), "model.test_samples": 2},
    "p2p-human36m": {},
}
P2P_WIDTHS = {"g_dim": 6, "z_dim": 2, "rnn_size": 8}


@pytest.fixture(autouse=True, scope="module")
def own_registry(private_home, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRAMELOOM_HOME", str(tmp_path_factory.mktemp("imports")))
        yield


def flags(preset):
    settings = {f"--{name.replace('_', '-')}": np.atleast_1d(value) for name, value in NARROW[preset].items()}
    return [str(word) for flag, values in settings.items() for word in (flag, *values)]


def checkpoint(preset, *, narrow=True, **arguments):
    """With all that its authors save beside the weights. BMBC's is flat."""
    layout, extras = layouts()[preset], {}
    if preset.startswith("p2p"):
        opt = p2p_arguments(**P2P_WIDTHS | arguments)
        extras = {"opt": opt, "encoder_opt": adam_state(), "epoch": 3}
    elif preset.startswith("monkeynet"):
        extras = {"optimizer_generator": adam_state(), "epoch": 3, "it": 40}
    settings = layout.settings({"opt": P2P_WIDTHS}) | (NARROW[preset] if narrow else {})
    shapes, generator = stored_shapes(layout, with_fields(catalog.preset(preset), settings)), torch.Generator()
    tensors = {name: torch.randn(shape, generator=generator) / 20 for name, shape in shapes.items()}
    tensors |= {name: tensor + 1 for name, tensor in tensors.items() if name.endswith("running_var")}
    if preset.startswith("videoae"):
        tensors = {name.replace("/", "/module."): tensor for name, tensor in tensors.items()}
    return tensors if preset.startswith("bmbc") else by_entry(tensors) | extras


def bmbc_files(tensors, folder):
    filtering = {key: one for key, one in tensors.items() if key.startswith(("SFE", "GRL", "Global", "Conv_"))}
    motion = {key: one for key, one in tensors.items() if key not in {*filtering, "weight"}}
    motion |= {"deconv2.weight": torch.ones(2, 2, 4, 4), "deconv2.bias": torch.ones(2)}
    parts = {"context_layer.pth": {"weight": tensors["weight"]}, "BMNet (1).pth": motion, "DFNet.pth": filtering}
    return [save_on_a_gpu(part, folder / name) for name, part in parts.items()]


@pytest.mark.parametrize(
    ("preset", "words", "ours", "theirs"),
    [
        ("bmbc-vimeo90k", "in.mp4", "motion.levels.5.0.0.weight", lambda saved: saved["conv6aa.0.weight"]),
        (
            "monkeynet-actions",
            "a.png in.mp4",
            "generator.head.weight",
            lambda saved: saved["generator"]["refinement_module.conv-last.weight"][:, :, 0],
        ),
        (
            "videoae-matterport3d",
            "a.png --frames 2",
            "scene.renderer.up1.bias",
            lambda saved: saved["decoder"]["module.upconv3.bias"],
        ),
        (
            "videoae4d-hmdb51",
            "in.mp4 --times 0.5 --frames 2",
            "flow.up2.weight",
            lambda saved: saved["encoder_flow"]["module.conv3d_5.weight"],
        ),
        (
            "p2p-weizmann",
            "a.png a.png --frames 3",
            "prior.head.bias",
            lambda saved: torch.cat([saved["prior"]["mu_net.bias"], saved["prior"]["logvar_net.bias"]]),
        ),
    ],
    ids=lambda value: value.partition("-")[0] if value in NARROW else "",
)
def test_every_family_is_ready_to_use_and_to_fine_tune(preset, words, ours, theirs, cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clip, saved = gliding_squares()["clip0"][:2], checkpoint(preset)
    write_clip("in.mp4", clip, 25)
    write_image(Path("a.png"), clip[0])
    if preset.startswith("bmbc"):
        files = bmbc_files(saved, tmp_path)
    else:
        files = [save_on_a_gpu(saved, tmp_path / "it.pth.tar", legacy=not preset.startswith("videoae"))]

    uri = cli.json("import", preset, *files, "--name", preset, *flags(preset))["model"]
    assert uri == f"models:/{preset}/1"
    model = frameloom.load_model(uri)
    assert torch.equal(model.state_dict()[ours], theirs(saved))
    cli.json(model.config.task.command, uri, *words.split(), "-o", "out.npy")
    assert np.load("out.npy").ndim == 4
    assert np.isfinite(cli.json("evaluate", uri, "--data", data, "--clips", 1)["metrics"]["psnr"])

    folder = Path(registry.resolve(uri).source.removeprefix("file://"))
    pyfunc = mlflow.pyfunc.load_model(str(folder))
    np.testing.assert_equal(pyfunc.predict(pyfunc.input_example), model.predict(pyfunc.input_example))
    assert not list(folder.rglob("published.py"))

    card, trace = (folder / "README.md").read_text(), cli.json("models", uri)
    for file in files:
        assert hashlib.sha256(Path(file).read_bytes()).hexdigest() in trace["imported_from"]
    assert all(fact in card for fact in (trace["imported_from"], layouts()[preset].terms, "have not been scored"))
    assert "trained on | `unknown`" in card and "Steps" not in card

    # The flags that the file calls for are those that its card gives.
    more = trace["notes"].partition("settings, give ")[2].removesuffix(".").split()
    assert bool(more) == preset.startswith("p2p")
    own = [] if "4d" in preset else flags(preset)
    cli.json("train", preset, "--data", data, "--init-from", uri, "--dry-run", *own, *more)
    if preset.startswith("monkeynet"):
        assert "needs a driver" in cli.refusal("animate", uri, "a.png", "-o", "out.npy")


def test_a_file_may_be_a_url_and_skeletons_take_their_statistics_from_a_dataset(cli, data, tmp_path):
    # The authors' script keeps its settings for pictures when it trains on skeletons.
    file = save_on_a_gpu(checkpoint("p2p-human36m", dataset="h36m", backbone="mlp", beta=0.25), tmp_path / "it")
    fsspec.filesystem("memory").pipe_file(url := f"memory://{tmp_path.name}/it.pth", Path(file).read_bytes())
    poses = np.random.default_rng(0).normal(500, 60, (40, 17, 3)).astype(np.float32)
    dataset = write_arrays(tmp_path / "poses", {"a": poses, "b": -poses}, splits={"a": "train", "b": "val"})
    assert "need skeleton data" in cli.refusal("import", "p2p-human36m", url, "--name", "poses", "--data", data)

    plain = frameloom.import_model("p2p-human36m", url, name="poses").model
    assert frameloom.load_model(plain).mean.tolist() == [0, 0, 0]
    assert "deviation 3" in cli.json("models", plain)["notes"]
    model = frameloom.load_model(frameloom.import_model("p2p-human36m", url, data=dataset.url, name="poses").model)
    np.testing.assert_allclose(model.mean, poses.mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(model.unit, poses.std((0, 1)) / 3, rtol=1e-4)
    assert (model.config.model.beta, model.config.model.code) == (0.25, 6)


def test_what_does_not_fit_is_refused_by_name_and_nothing_is_registered(cli, data, tmp_path):
    def refusal(preset, saved, *more):
        return cli.refusal("import", preset, save_on_a_gpu(saved, tmp_path / "it"), "--name", "refused", *more)

    preset, saved = "monkeynet-actions", checkpoint("monkeynet-actions")
    critic = saved["discriminator"]
    critic["conv.weight"], critic["extra.weight"] = critic["conv.weight"][:, :, 0], critic.pop("conv.bias")
    assert (
        "Unknown: discriminator/extra.weight. Missing: discriminator/conv.bias. "
        "Wrong shape: discriminator/conv.weight is 1×8×1×1 in place of 1×8×1×1×1. It takes one .pth.tar"
    ) in refusal(preset, saved, *flags(preset))
    saved = checkpoint(preset)
    assert "no statistics" in refusal(preset, saved, *flags(preset), "--data", data)
    saved["discriminator"]["conv.bias"][0] = torch.nan
    assert "discriminator/conv.bias is not finite" in refusal(preset, saved, *flags(preset))

    skeletons = checkpoint("p2p-human36m")
    assert "fit the settings of p2p-human36m." in refusal("p2p-mnist", skeletons)
    assert "fit the settings of p2p-human36m." in refusal("bmbc-vimeo90k", skeletons)
    assert "settings of monkeynet-shapes." in refusal(preset, checkpoint("monkeynet-shapes", narrow=False))
    assert "Choose from: p2p-mnist, p2p-weizmann, p2p-human36m." in refusal("p2p-small", skeletons)
    for name, value in {"backbone": "vgg", "n_past": 2, "last_frame_skip": True, "prior_rnn_layers": 2}.items():
        assert f"trained with {name} {value}" in refusal("p2p-human36m", checkpoint("p2p-human36m", **{name: value}))
    assert "Wrong shape" in refusal("p2p-human36m", checkpoint("p2p-human36m", rnn_size=10**7))
    assert "which the authors' does not" in refusal("p2p-weizmann", skeletons, "--model.network", "warp")

    preset = "bmbc-vimeo90k"
    context, *others = bmbc_files(checkpoint(preset), tmp_path)
    for files, cause in (others, "Missing: weight. It takes"), ([context] * 2, "a second time"), ([], "github.com"):
        assert cause in cli.refusal("import", preset, *files, "--name", "refused", *flags(preset))
    assert "letters, digits" in cli.refusal("import", preset, context, "--name", "a/b")
    assert "refused" not in {row["name"] for row in cli.json("models")["models"]}


def test_batch_norms_from_before_they_counted_and_half_precision_are_read(cli, tmp_path):
    preset = "videoae-matterport3d"
    saved = {
        entry: {key: tensor.half() for key, tensor in state.items() if "num_batches" not in key}
        for entry, state in checkpoint(preset).items()
    }
    uri = cli.json("import", preset, save_on_a_gpu(saved, tmp_path / "it"), "--name", "old", *flags(preset))["model"]
    assert torch.equal(frameloom.load_model(uri).scene.renderer.mix.bias, saved["decoder"]["module.conv3.bias"].float())


class Touches:
    def __init__(self, function, path):
        self.call = function, (str(path),)

    def __reduce__(self):
        return self.call


def test_nothing_in_a_file_is_run_and_what_is_no_checkpoint_is_told_apart(cli, tmp_path, monkeypatch):
    def refusal(file):
        return cli.refusal("import", "p2p-mnist", file, "--name", "refused")

    file, trace = tmp_path / "it.pth", tmp_path / "ran"
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    for function, legacy in (os.mkdir, True), (os.makedirs, False), (Path, True):
        save_on_a_gpu({"opt": Touches(function, trace)}, file, legacy=legacy)
        assert f".{function.__name__}. Only tensors" in refusal(file)
    assert not trace.exists()

    for legacy in (True, False):
        whole = Path(save_on_a_gpu({"weight": torch.ones(999)}, file, legacy=legacy)).read_bytes()
        file.write_bytes(whole[:2000])
        assert "cut short" in refusal(file)
    file.write_text("<!DOCTYPE html><title>Too large to scan for viruses</title>")
    assert "web page" in refusal(file)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("Weights/context_layer.pth", whole)
    assert "Unpack it" in refusal(file)
    assert "no state dictionary" in refusal(save_on_a_gpu([1, 2], file))
    assert "does not exist" in refusal(tmp_path / "absent.pth")


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """The example's package, as if it were installed for this test alone."""
    site = tmp_path / "site"
    shutil.copytree(ROOT / "examples/nextframe/nextframe", site / "nextframe")
    (about := site / "nextframe-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: nextframe\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[frameloom.models]\nnextframe = nextframe.presets\n")
    monkeypatch.syspath_prepend(site)
    catalog.presets.cache_clear()
    yield site / "nextframe"
    catalog.presets.cache_clear()
    for name in [name for name in sys.modules if name.startswith("nextframe")]:
        del sys.modules[name]


def test_a_plug_in_declares_its_own_layout(cli, plug_in, tmp_path):
    (plug_in / "published.py").write_text(
        "from frameloom.models.published import Layout\n"
        "LAYOUT = Layout(presets=('nextframe-tiny',), files='', terms='', names={'layers': 'net/body'})"
    )
    state = catalog.preset("nextframe-tiny").build().layers.state_dict(prefix="body.")
    uri = cli.json("import", "nextframe-tiny", save_on_a_gpu({"net": state}, tmp_path / "it"), "--name", "next")[
        "model"
    ]
    assert torch.equal(frameloom.load_model(uri).layers[2].weight, state["body.2.weight"])
